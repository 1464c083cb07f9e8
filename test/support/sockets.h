#pragma once

#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <optional>
#include <string>
#include <utility>

#include "absl/log/absl_check.h"

namespace feedline {

inline constexpr uid_t kNobody = 65534;

class Socket {
 public:
  explicit Socket(int fd) : fd_(fd) {}
  Socket(Socket&& other) noexcept : fd_(other.release()) {}
  ~Socket() { Close(); }

  int fd() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  void Close() {
    if (fd_ >= 0) close(release());
  }

 private:
  int fd_;
};

// Connects to a numeric address. Only root can give the socket to another `user`.
inline Socket Dial(const std::string& ip, int port, std::optional<uid_t> user = std::nullopt) {
  addrinfo* target = nullptr;
  ABSL_CHECK_EQ(getaddrinfo(ip.c_str(), std::to_string(port).c_str(), nullptr, &target), 0);
  Socket dialled(socket(target->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (user.has_value()) ABSL_PCHECK(fchown(dialled.fd(), *user, *user) == 0);
  ABSL_PCHECK(connect(dialled.fd(), target->ai_addr, target->ai_addrlen) == 0);
  freeaddrinfo(target);
  return dialled;
}

}  // namespace feedline
