#pragma once

#include <future>
#include <string>
#include <utility>

#include "feedline/event_loop.h"
#include "feedline/rpc_client.h"
#include "reactor/access/credentials.h"

namespace feedline {

// One connection to a server under test.
class TestClient {
 public:
  explicit TestClient(const std::string& address, const Credentials& credentials = {})
      : channel_(credentials.Connect(address)) {}

  const Channel& channel() const { return channel_; }

  template <typename Method>
  auto Start(Method method, const Method::Request& request = {}, CallOptions options = {}) {
    using Result = absl::StatusOr<typename Method::Response>;
    std::promise<Result> promise;
    std::future<Result> result = promise.get_future();
    client_.Send(
        channel_, method, request, std::move(options),
        [promise = std::move(promise)](Result got) mutable { promise.set_value(std::move(got)); });
    return result;
  }

  template <typename Method>
  auto Call(Method method, const Method::Request& request = {}, CallOptions options = {}) {
    return client_.SendAndWait(channel_, method, request, std::move(options));
  }

 private:
  EventLoop loop_{"test-client"};
  RpcClient client_{loop_};
  const Channel channel_;
};

}  // namespace feedline
