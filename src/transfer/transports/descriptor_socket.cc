#include "transfer/transports/descriptor_socket.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

constexpr size_t kSecretBytes = 16;
// More than a socket queues, unless net.unix.max_dgram_qlen is raised far.
constexpr int kMostDatagrams = 1024;

absl::StatusOr<std::string> NewSecret() {
  std::string secret(kSecretBytes, '\0');
  if (getentropy(secret.data(), secret.size()) != 0)
    return absl::ErrnoToStatus(errno, "there are no random bytes");
  return secret;
}

// The prefix keeps a reader from aiming a worker at any other program's socket.
sockaddr_un AddressOf(std::string_view name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  absl::StrCat("feedline-", absl::BytesToHexString(name))
      .copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
  return address;
}

constexpr socklen_t kAddressBytes =
    offsetof(sockaddr_un, sun_path) + sizeof("feedline-") + 2 * kSecretBytes;

Descriptor NewSocket() {
  return Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

// Holds a nonce, and has room for a descriptor.
struct Datagram {
  Datagram() = default;
  Datagram(const Datagram&) = delete;
  Datagram& operator=(const Datagram&) = delete;

  std::array<char, kSecretBytes> nonce{};
  iovec body{nonce.data(), nonce.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  // With no room for a second descriptor, the kernel closes any more.
  msghdr message{.msg_iov = &body,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

absl::StatusOr<DescriptorSocket> DescriptorSocket::Open() {
  FL_ASSIGN_OR_RETURN(std::string name, NewSecret());
  const sockaddr_un address = AddressOf(name);
  Descriptor bound = NewSocket();
  if (bound.get() < 0 ||
      bind(bound.get(), reinterpret_cast<const sockaddr*>(&address), kAddressBytes) != 0)
    return absl::ErrnoToStatus(errno, "the reader cannot open a Unix socket");
  return DescriptorSocket(std::move(bound), std::move(name));
}

absl::StatusOr<std::string> DescriptorSocket::Post(std::string_view name,
                                                   const Descriptor& descriptor) {
  if (name.size() != kSecretBytes) return absl::InvalidArgumentError("the reader named no socket");
  FL_ASSIGN_OR_RETURN(std::string nonce, NewSecret());
  sockaddr_un address = AddressOf(name);
  Datagram datagram;
  std::ranges::copy(nonce, datagram.nonce.begin());
  datagram.message.msg_name = &address;
  datagram.message.msg_namelen = kAddressBytes;
  cmsghdr* header = CMSG_FIRSTHDR(&datagram.message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  const int fd = descriptor.get();
  std::memcpy(CMSG_DATA(header), &fd, sizeof(fd));
  const Descriptor sender = NewSocket();
  if (sender.get() < 0 || sendmsg(sender.get(), &datagram.message, MSG_NOSIGNAL) < 0)
    return absl::ErrnoToStatus(errno, "the reader is not on the worker's host");
  return nonce;
}

absl::StatusOr<Descriptor> DescriptorSocket::Take(std::string_view nonce) const {
  for (int i = 0; i < kMostDatagrams; ++i) {
    Datagram datagram;
    if (recvmsg(socket_.get(), &datagram.message, MSG_CMSG_CLOEXEC) < 0) break;
    const cmsghdr* header = CMSG_FIRSTHDR(&datagram.message);
    if (header == nullptr || header->cmsg_type != SCM_RIGHTS) continue;
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(header), sizeof(fd));
    Descriptor received(fd);
    if (std::ranges::equal(datagram.nonce, nonce)) return received;
  }
  return absl::NotFoundError("the worker's memory did not arrive");
}

}  // namespace feedline
