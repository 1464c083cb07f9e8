#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "feedline/security.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace feedline {

// The implementation of a Channel, which is not part of the API.
class Route;

// A connection to one server, for outbound calls. Copies share the connection. Thread-safe.
using Channel = std::shared_ptr<const Route>;

// Returns a channel to "host:port". It has a connection of its own, which it opens on first use and
// reopens when it breaks. If `security` leaves TLS or the token unset, they come from
// FEEDLINE_CREDENTIALS.
absl::StatusOr<Channel> NewChannel(const std::string& address, const Security& security = {});

// Makes calls on a channel of your own, with its credentials and settings and none of Feedline's.
Channel WrapChannel(std::shared_ptr<grpc::Channel> channel);

}  // namespace feedline
