#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "feedline/mutex.h"
#include "reactor/net/subnet.h"

namespace feedline {

// Asks the kernel which user owns the calling end of a TCP connection. It sees the network
// namespace in which it was made. Thread-safe.
class SocketTable {
 public:
  // One user for each socket that is open. The kernel reports a closed one as root's, so those are
  // left out.
  using Owners = std::vector<uid_t>;

  // Takes its descriptor now, so that it still works when the process has none left.
  SocketTable();
  SocketTable(const SocketTable&) = delete;
  SocketTable& operator=(const SocketTable&) = delete;
  ~SocketTable();

  // Returns the owners of the sockets at `caller` that are connected to `server`, which takes
  // microseconds. Without `server`, it returns those that are connected to anything, which takes
  // about a millisecond. The result is empty if the kernel lacks sock_diag.
  Owners Ask(const Endpoint& caller, const std::optional<Endpoint>& server);

  // Like Ask, but reads /proc. That is slower, but it works in sandboxes, and sees sockets that are
  // bound to a device.
  static Owners Scan(const Endpoint& caller, const std::optional<Endpoint>& server);

 private:
  void AskFamily(int family, const Endpoint& caller, const std::optional<Endpoint>& server,
                 Owners& owners) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  const int netlink_;
  uint32_t sequence_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline
