#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "feedline/worker.h"
#include "reactor/net/address.h"

namespace feedline {

// Where a worker listens, and what it tells others to dial.
struct Placement {
  // The worker's address, once its port is known.
  std::string AddressFor(int bound_port) const;

  std::string listen_ip;
  // May contain "%port%".
  std::string advertised;
};

// The lookups that placing takes, which tests replace.
struct Network {
  std::function<absl::StatusOr<std::string>(const std::string&)> resolve = ResolveHost;
  std::function<absl::StatusOr<std::string>(const std::string&)> interface_toward = InterfaceToward;
  std::function<std::string()> outward = OutwardAddress;
  std::function<bool(const std::string&)> is_own = [](const std::string& ip) {
    return CheckBindable({ip, 0}).ok();
  };
};

// Reads a worker_address, in which "%port%" may stand for the port.
absl::StatusOr<HostPort> ParseWorkerAddress(const std::string& worker_address);

// Fills in whichever of `host` and `worker_address` is unset, and refuses a pair with which nobody
// could reach the worker. Blocks on the resolver. UNAVAILABLE means that it may work later.
absl::StatusOr<Placement> PlaceWorker(const WorkerConfig& config, const HostPort& dispatcher,
                                      const Network& network = {});

}  // namespace feedline
