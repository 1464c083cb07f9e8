#pragma once

#include <google/protobuf/wrappers.pb.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "reactor/rpc/server_base.h"

namespace feedline {

using Text = google::protobuf::BytesValue;

inline Text TextOf(std::string value) {
  Text text;
  text.set_value(std::move(value));
  return text;
}

// Answers with the request.
inline constexpr Method<Text, Text> kEcho{"/test.Echo/Echo", size_t{64} << 20U};
// Leaves the call for the test to take.
inline constexpr Method<Text, Text> kPark{"/test.Echo/Park"};

// A server written on the reactor alone. It does nothing to release parked calls when it stops.
class EchoServer final : public ServerBase {
 public:
  explicit EchoServer(int port = 0, Options options = {})
      : ServerBase(std::move(options)), port_(port) {
    service().Handle(kEcho,
                     [](const Text& text, Call<Text> call) { std::move(call).Finish(text); });
    service().Handle(kPark, [this](const Text&, Call<Text> call) {
      std::scoped_lock lock(mutex_);
      parked_.push_back(std::move(call));
    });
  }
  ~EchoServer() override { Stop(); }

  using ServerBase::service;

  size_t parked() {
    std::scoped_lock lock(mutex_);
    return parked_.size();
  }

  // There must be one.
  Call<Text> TakeParked() {
    std::scoped_lock lock(mutex_);
    Call<Text> call = std::move(parked_.back());
    parked_.pop_back();
    return call;
  }

  std::function<absl::Status(const std::stop_token&)> after_listen;
  std::atomic<int> closing_hooks_run = 0;

 private:
  absl::StatusOr<HostPort> ChooseAddress(const std::stop_token& /*stop*/) override {
    return HostPort{"localhost", port_};
  }
  absl::Status AfterListen(const std::stop_token& stop) override {
    return after_listen ? after_listen(stop) : absl::OkStatus();
  }
  void BeforeClose() override { ++closing_hooks_run; }
  void AfterClose() override { ++closing_hooks_run; }

  const int port_;
  std::mutex mutex_;
  std::vector<Call<Text>> parked_;
};

}  // namespace feedline
