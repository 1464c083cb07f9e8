#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "feedline/event_loop.h"
#include "feedline/wire/dispatcher.pb.h"
#include "reactor/net/address.h"
#include "reactor/rpc/rpc_client.h"

namespace feedline {

struct ReadTarget {
  // With a numeric host.
  HostPort server;
  int64_t task_id = 0;
};

// A trainer's dealings with a dispatcher, for one unsharded job. Methods block; use it on one
// thread.
class JobSession {
 public:
  JobSession(const HostPort& dispatcher, Credentials credentials, std::stop_token stop);
  ~JobSession() { Leave(); }

  // Returns the dataset's id.
  absl::StatusOr<std::string> Register(std::string graph, bool compressed);

  absl::StatusOr<int> CountWorkers();

  // Returns the id of a new job that the dispatcher may collect once nobody reads it.
  absl::StatusOr<int64_t> CreateNamedJob(const std::string& dataset_id);

  absl::Status Join(const std::string& dataset_id);

  // Releases the job, so that workers drop it.
  void Leave();
  bool joined() const { return client_id_.has_value(); }

  // Keeps the job alive.
  absl::StatusOr<wire::ClientHeartbeatResponse> Heartbeat();

  absl::StatusOr<std::vector<ReadTarget>> FindTargets();

 private:
  template <typename Request, typename Response>
  absl::StatusOr<Response> Ask(Method<Request, Response> method, const Request& request);

  const std::string address_;
  const Credentials credentials_;
  const std::stop_token stop_;
  EventLoop loop_;
  RpcClient client_;
  const Channel channel_;
  std::optional<wire::IterationClientId> client_id_;
};

}  // namespace feedline
