#include "reactor/net/socket_table.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace feedline {
namespace {

struct SocketRow {
  Endpoint own;
  Endpoint other;
  uid_t user = 0;
  uint64_t inode = 0;
};

void Collect(const SocketRow& row, const Endpoint& caller, const std::optional<Endpoint>& server,
             SocketTable::Owners& owners) {
  // Asked for a connection that does not exist, the kernel offers a listener on its port.
  const bool connected = server.has_value() ? row.other == *server : row.other.port != 0;
  if (row.own == caller && connected && row.inode != 0) owners.push_back(row.user);
}

SocketRow RowOf(const inet_diag_msg& message) {
  const inet_diag_sockid& id = message.id;
  return {{Ip::FromBytes(message.idiag_family, &id.idiag_src), ntohs(id.idiag_sport)},
          {Ip::FromBytes(message.idiag_family, &id.idiag_dst), ntohs(id.idiag_dport)},
          message.idiag_uid,
          message.idiag_inode};
}

// Reads "0100007F:13BA": words as they lie in memory, and a port.
bool ParseProcEndpoint(std::string_view text, Endpoint& endpoint) {
  constexpr size_t kWordDigits = 8;
  const size_t colon = text.find(':');
  std::array<uint32_t, 4> words{};
  if (colon != kWordDigits && colon != words.size() * kWordDigits) return false;
  for (size_t i = 0; i < colon / kWordDigits; ++i) {
    if (!absl::SimpleHexAtoi(text.substr(i * kWordDigits, kWordDigits), &words[i])) return false;
  }
  endpoint.ip = Ip::FromBytes(colon == kWordDigits ? AF_INET : AF_INET6, words.data());
  return absl::SimpleHexAtoi(text.substr(colon + 1), &endpoint.port);
}

}  // namespace

SocketTable::SocketTable()
    : netlink_(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG)) {}

SocketTable::~SocketTable() {
  if (netlink_ >= 0) close(netlink_);
}

SocketTable::Owners SocketTable::Ask(const Endpoint& caller,
                                     const std::optional<Endpoint>& server) {
  Owners owners;
  MutexLock lock(mutex_);
  AskFamily(caller.ip.family(), caller, server, owners);
  // An IPv6 socket can carry IPv4. A look-up finds it either way, but a listing does not.
  if (!server.has_value() && caller.ip.family() == AF_INET)
    AskFamily(AF_INET6, caller, server, owners);
  return owners;
}

void SocketTable::AskFamily(int family, const Endpoint& caller,
                            const std::optional<Endpoint>& server, Owners& owners) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{};
  request.header.nlmsg_len = sizeof(request);
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = server.has_value() ? NLM_F_REQUEST : NLM_F_REQUEST | NLM_F_DUMP;
  request.header.nlmsg_seq = ++sequence_;
  request.query.sdiag_family = static_cast<uint8_t>(family);
  request.query.sdiag_protocol = IPPROTO_TCP;
  request.query.idiag_states = ~0U;
  inet_diag_sockid& id = request.query.id;
  id.idiag_cookie[0] = id.idiag_cookie[1] = INET_DIAG_NOCOOKIE;
  id.idiag_sport = htons(caller.port);
  if (server.has_value()) {
    id.idiag_dport = htons(server->port);
    caller.ip.ToBytes(&id.idiag_src);
    server->ip.ToBytes(&id.idiag_dst);
  }
  if (send(netlink_, &request, sizeof(request), 0) < 0) return;

  // The kernel answers within the calls, so all has come when one would block.
  std::array<char, 8192> reply{};
  sockaddr_nl sender{};
  socklen_t sender_size = sizeof(sender);
  for (ssize_t size = 0;
       (size = recvfrom(netlink_, reply.data(), reply.size(), 0,
                        reinterpret_cast<sockaddr*>(&sender), &sender_size)) > 0;) {
    constexpr size_t kRowBytes = sizeof(nlmsghdr) + sizeof(inet_diag_msg);
    nlmsghdr header{};
    for (size_t at = 0; sender.nl_pid == 0 && at + kRowBytes <= static_cast<size_t>(size);
         at += NLMSG_ALIGN(header.nlmsg_len)) {
      std::memcpy(&header, &reply[at], sizeof(header));
      if (header.nlmsg_type != SOCK_DIAG_BY_FAMILY || header.nlmsg_seq != sequence_ ||
          header.nlmsg_len < kRowBytes) {
        break;
      }
      inet_diag_msg message{};
      std::memcpy(&message, &reply[at + sizeof(header)], sizeof(message));
      Collect(RowOf(message), caller, server, owners);
    }
  }
}

SocketTable::Owners SocketTable::Scan(const Endpoint& caller,
                                      const std::optional<Endpoint>& server) {
  enum Column : uint8_t { kOwn = 1, kOther = 2, kUser = 7, kInode = 9 };
  Owners owners;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      const std::vector<std::string_view> cells = absl::StrSplit(line, ' ', absl::SkipEmpty());
      SocketRow row;
      if (cells.size() > kInode && ParseProcEndpoint(cells[kOwn], row.own) &&
          ParseProcEndpoint(cells[kOther], row.other) &&
          absl::SimpleAtoi(cells[kUser], &row.user) &&
          absl::SimpleAtoi(cells[kInode], &row.inode)) {
        Collect(row, caller, server, owners);
      }
    }
  }
  return owners;
}

}  // namespace feedline
