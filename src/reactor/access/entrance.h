#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>
#include <thread>

#include "absl/status/statusor.h"
#include "feedline/mutex.h"
#include "reactor/access/gate.h"
#include "reactor/net/address.h"

namespace grpc {
class ServerBuilder;
}  // namespace grpc

namespace feedline {

// The listening port of a gRPC server. It accepts the connections itself, on one thread, so that
// each connection is checked once and calls pay nothing for the check. A refused call gets its
// error from its headers alone, before gRPC reads its message.
//
// Call Bind, AddTo, BuildAndStart and Open, in that order. Destroy it before the server.
class Entrance {
 public:
  // A connection is unverified if it was refused, or has not yet shown a token or a certificate.
  // Once there are this many, new connections wait in the kernel's queue, and the oldest unverified
  // one is cut after a short time.
  static constexpr size_t kMaxUnverified = 64;
  static constexpr std::chrono::seconds kTimeToVerify{2};

  // A vanished client's parked calls end after twice this. It is long because dropping a client
  // that was only suspended would lose the reply on its way there.
  static constexpr int kKeepaliveMs = 5 * 60 * 1000;

  // The host of `address` is an IP address, and its port may be 0. `gate` must outlive the server.
  static absl::StatusOr<std::unique_ptr<Entrance>> Bind(const HostPort& address, Gate& gate);
  ~Entrance();

  int port() const { return port_; }

  void AddTo(grpc::ServerBuilder& builder);
  void Open();
  // Frees the port. Connections stay open.
  void Close();

  // These two are thread-safe. While has_unverified is true, pass the peer of each admitted call to
  // MarkVerified.
  bool has_unverified() const { return has_unverified_.load(std::memory_order_relaxed); }
  void MarkVerified(std::string_view peer);

 private:
  struct Inlets;

  // gRPC owns the descriptor. The inode tells whether its number still means this connection.
  struct Unverified {
    int fd = -1;
    uint64_t inode = 0;
    Endpoint caller;
    std::chrono::steady_clock::time_point since;
  };

  Entrance(int listener, Gate& gate);

  void AcceptUntilClosed();
  bool MakeRoom();
  void Receive(int fd, const Endpoint& caller);

  const int listener_;
  const int port_;
  Gate& gate_;
  const std::unique_ptr<Inlets> inlets_;
  std::atomic<bool> closed_ = false;
  std::thread acceptor_;

  Mutex mutex_;
  // Oldest first.
  std::deque<Unverified> unverified_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_unverified_ = false;
};

// As accept4, but a failure that would only repeat at once, such as a lack of descriptors, is
// logged and takes a moment. No failure is a reason to stop accepting.
int AcceptOrPause(int listener, sockaddr_storage* caller, int flags);

}  // namespace feedline
