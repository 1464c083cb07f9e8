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

// A gRPC server's port. It accepts the connections itself, on one thread, so that each is judged
// once and a call pays nothing for it. A refused call gets its error on its headers alone, before
// gRPC asks for its message.
//
// Use it in this order: Bind, AddTo, BuildAndStart, Open; and destroy it before the server.
class Entrance {
 public:
  // A connection is unverified if it was refused, or has not yet shown a token or a certificate.
  // At this many, new ones wait in the kernel, and the oldest is cut once it has had its time.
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

  // These two are thread-safe. While the first is true, give the second each admitted call's peer.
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
