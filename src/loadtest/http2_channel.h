#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "feedline/event_loop.h"
#include "reactor/net/address.h"

namespace feedline {

// A gRPC call that can be sent again and again. It counts its response, and keeps only the start.
struct CountedCall {
  // In static storage.
  std::string_view path;
  // The serialized request message.
  std::string request;
  size_t kept_bytes = 0;
  // Runs on the loop when the call has ended, and may send it again.
  std::function<void()> on_done;
  // Makes it a two-way stream. Runs after each response, and returns the next request, or nothing
  // if that is empty. It must not use the channel.
  std::function<std::string()> on_response;

  // The outcome. A broken connection is UNAVAILABLE.
  absl::Status status;
  size_t response_bytes = 0;
  // The response's first bytes, up to kept_bytes.
  std::string response_start;
};

// Makes gRPC calls over one connection, speaking HTTP/2 through nghttp2. gRPC's own
// client costs nearly as much CPU for each call as a fast server does, and would measure itself.
//
// Created, used and destroyed on `loop`. It connects when first used, and again after a failure.
class Http2Channel {
 public:
  // `server` has a numeric host.
  Http2Channel(EventLoop& loop, HostPort server);
  Http2Channel(const Http2Channel&) = delete;
  Http2Channel& operator=(const Http2Channel&) = delete;
  // Drops the calls in flight without a word to them.
  ~Http2Channel();

  // `call` must outlive its on_done or this channel.
  void Send(CountedCall& call);

 private:
  class Connection;

  EventLoop& loop_;
  const HostPort server_;
  // Deletes itself once libuv has closed its socket.
  Connection* connection_ = nullptr;
};

}  // namespace feedline
