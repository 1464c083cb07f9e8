#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/statusor.h"

// IP addresses as numbers, for deciding whom to admit.
namespace feedline {

// An IPv4 address has one value, whether it is written plainly or mapped into IPv6.
struct Ip {
  // Numeric text, without brackets. A zone, as in "fe80::1%eth0", is dropped.
  static std::optional<Ip> Parse(std::string_view text);
  // Four bytes for AF_INET and sixteen for AF_INET6, in network order.
  static Ip FromBytes(int family, const void* bytes);

  // Writes as many bytes as family() has.
  void ToBytes(void* bytes) const;
  int family() const;
  bool is_loopback() const;
  std::string ToString() const;
  bool operator==(const Ip&) const = default;

  absl::uint128 bits = 0;
};

// One end of a TCP connection.
struct Endpoint {
  // These three have port 0 unless the address or the socket is of IPv4 or IPv6.
  static Endpoint Of(const sockaddr_storage& address);
  static Endpoint OwnEnd(int fd);
  static Endpoint OtherEnd(int fd);
  // Reads what grpc::ServerContext::peer() gives. Empty unless that is a TCP peer.
  static std::optional<Endpoint> OfPeer(std::string_view uri);

  bool operator==(const Endpoint&) const = default;

  Ip ip;
  int port = 0;
};

struct Subnet {
  static Subnet Only(const Ip& ip) { return {ip, 128}; }

  // An IPv6 network holds no IPv4 address.
  bool Contains(const Ip& ip) const;
  std::string ToString() const;

  Ip base;
  // The length of the prefix, out of 128 bits even for IPv4.
  int prefix_bits = 0;
};

inline constexpr size_t kMaxSubnets = 10'000;

// Each entry is a network in CIDR form, an address, or a host's name, which is looked up now.
// Errors name allow_from.
absl::StatusOr<std::vector<Subnet>> ParseSubnets(const std::vector<std::string>& entries);

}  // namespace feedline
