#pragma once

#include <cstdint>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cluster/cluster_spec.h"
#include "feedline/security.h"

// A task's side of the rendezvous. Each function blocks, waits for a dispatcher that is not up yet
// or is restarting, and logs now and then what it waits for. It fails with DEADLINE_EXCEEDED after
// the time-out, and with CANCELLED soon after `stop` is signalled.
namespace feedline {

struct RendezvousOptions {
  std::string dispatcher_address;
  // An address file to use in place of the address. It is read again until a dispatcher of its own
  // cluster answers, so a stale file is harmless.
  std::string dispatcher_address_file;
  Security security;
  absl::Duration timeout = absl::InfiniteDuration();
};

struct ClusterView {
  ClusterSpec spec;
  int64_t generation = 0;
};

// Returns the dispatcher's address, with its cluster's id if the file has one.
absl::StatusOr<HostPort> AwaitDispatcher(const RendezvousOptions& options,
                                         const std::stop_token& stop);

// Returns the address as registered. If `address` is empty, that is a port from ReservePort on the
// interface that reaches the dispatcher.
absl::StatusOr<std::string> RegisterClusterTask(const RendezvousOptions& options,
                                                const ClusterTaskId& task,
                                                const std::string& address,
                                                const std::stop_token& stop);

// The arguments are those of wire::GetClusterSpecRequest.
absl::StatusOr<ClusterView> AwaitClusterSpec(
    const RendezvousOptions& options, const std::vector<std::pair<std::string, int64_t>>& expected,
    int64_t min_generation, const std::stop_token& stop);

}  // namespace feedline
