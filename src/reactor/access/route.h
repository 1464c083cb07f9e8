#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "feedline/channel.h"
#include "feedline/mutex.h"
#include "reactor/net/address.h"

namespace grpc {
class ClientContext;
}  // namespace grpc

namespace feedline {

// The connection to one server, and the credentials that each call on it must show. Thread-safe.
class Route {
 public:
  // Keys of a call's metadata.
  static constexpr const char* kAuthorizationKey = "authorization";
  static constexpr const char* kClusterKey = "feedline-cluster";

  using OpenChannel = std::function<std::shared_ptr<grpc::Channel>()>;

  Route(const HostPort& server, std::string authorization, OpenChannel open);
  // Calls show nothing, and `channel` is never replaced.
  explicit Route(std::shared_ptr<grpc::Channel> channel)
      : has_name_(false), channel_(std::move(channel)) {}

  // Gives `context` its metadata, and returns the channel on which to start its call.
  std::shared_ptr<grpc::Channel> Prepare(grpc::ClientContext& context) const;

  // Whether a connection is open now.
  bool connected() const;

  const std::string& authorization() const { return authorization_; }

 private:
  const std::string authorization_;
  const std::string cluster_;
  // The server's address comes from the resolver, and so may come late or change.
  const bool has_name_;
  const OpenChannel open_;

  mutable Mutex mutex_;
  mutable std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mutex_);
  mutable std::optional<std::chrono::steady_clock::time_point> failing_since_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
