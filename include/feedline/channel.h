#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "feedline/security.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace feedline {

// Internal.
class Route;

// The way to one server, for outbound calls. Copies share it. Thread-safe.
using Channel = std::shared_ptr<const Route>;

// A channel to "host:port" with a connection of its own, which it opens on first use and reopens
// when it breaks. Like any client of Feedline's, it follows FEEDLINE_CREDENTIALS.
absl::StatusOr<Channel> NewChannel(const std::string& address, const Security& security = {});

// Makes calls on a channel of your own, with its credentials and settings and none of Feedline's.
Channel WrapChannel(std::shared_ptr<grpc::Channel> channel);

}  // namespace feedline
