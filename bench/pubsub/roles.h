#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"

// The peers of examples/embed/pubsub, and the clients that measure all three. Each peer keeps the
// example's order and its limit on a backlog, and is written for speed. Neither can drain.
namespace pubsub_bench {

inline constexpr size_t kMaxBacklogBytes = size_t{1} << 20U;

inline grpc::Status FellBehind() {
  return {grpc::StatusCode::RESOURCE_EXHAUSTED, "You fell 1 MiB behind. Subscribe again."};
}

std::unique_ptr<grpc::Service> NewCallbackService();
std::unique_ptr<grpc::Service> NewSynchronousService();

struct Load {
  std::string address;
  int subscribers = 0;
  int event_bytes = 0;
  // How many events are published before every subscriber must have them.
  int burst = 0;
  absl::Duration duration;
};

// Prints a line when the subscribers are warm. Then it measures, and prints how many events reached
// them in how many seconds. Fails if any event is lost, repeated or out of order.
absl::Status RunLoad(const Load& load);

}  // namespace pubsub_bench
