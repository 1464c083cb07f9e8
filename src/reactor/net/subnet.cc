#include "reactor/net/subnet.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "reactor/macros.h"
#include "reactor/net/address.h"

namespace feedline {
namespace {

// IPv4 is ::ffff:0:0/96.
constexpr uint64_t kMappedPrefix = 0xFFFF;
constexpr int kMappedPrefixBits = 96;

size_t AddressBytes(int family) { return family == AF_INET ? 4 : 16; }

Endpoint AskForEnd(int (*ask)(int, sockaddr*, socklen_t*), int fd) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  ask(fd, reinterpret_cast<sockaddr*>(&address), &size);
  return Endpoint::Of(address);
}

absl::StatusOr<std::vector<Subnet>> SubnetsOfName(const std::string& name) {
  FL_ASSIGN_OR_RETURN(const std::vector<std::string> addresses, ResolveAll(name));
  std::vector<Subnet> subnets;
  for (const std::string& address : addresses) {
    // A machine's own name often resolves to loopback, which would admit all of its users.
    if (const auto ip = Ip::Parse(address); ip && (!ip->is_loopback() || IsLoopbackName(name)))
      subnets.push_back(Subnet::Only(*ip));
  }
  return subnets.empty() ? std::vector{Subnet::Only(Ip::Parse(OutwardAddress()).value_or(Ip()))}
                         : subnets;
}

// Errors are clauses.
absl::StatusOr<std::vector<Subnet>> SubnetsOfEntry(std::string_view entry) {
  const size_t slash = entry.find('/');
  const bool has_prefix = slash != std::string_view::npos;
  const std::string host = absl::StrReplaceAll(absl::StripAsciiWhitespace(entry.substr(0, slash)),
                                               {{"[", ""}, {"]", ""}});
  const std::optional<Ip> ip = Ip::Parse(host);
  if (!ip.has_value()) {
    // The resolver would read "10.1" as 10.0.0.1.
    if (has_prefix || host.find_first_not_of("0123456789.") == std::string::npos ||
        host.find_first_of(":* ") != std::string::npos) {
      return absl::InvalidArgumentError("that is not a network");
    }
    return SubnetsOfName(host);
  }
  if (!has_prefix && IsWildcard(host))
    return absl::InvalidArgumentError("no caller has that address; everyone is 0.0.0.0/0,::/0");
  const int width = absl::StrContains(host, ':') ? 128 : 32;
  int length = width;
  if (has_prefix &&
      (!absl::SimpleAtoi(entry.substr(slash + 1), &length) || length < 0 || length > width)) {
    return absl::InvalidArgumentError(absl::StrCat("its prefix is not from 0 to ", width));
  }
  if (ip->family() == AF_INET && length + 128 - width < kMappedPrefixBits)
    return absl::InvalidArgumentError("its prefix is too short for a mapped IPv4 address");
  return std::vector{Subnet{*ip, length + 128 - width}};
}

}  // namespace

std::optional<Ip> Ip::Parse(std::string_view text) {
  const std::string numeric(text.substr(0, text.find('%')));
  const int family = absl::StrContains(numeric, ':') ? AF_INET6 : AF_INET;
  in6_addr bytes{};
  if (inet_pton(family, numeric.c_str(), &bytes) != 1) return std::nullopt;
  return FromBytes(family, &bytes);
}

Ip Ip::FromBytes(int family, const void* bytes) {
  Ip ip{family == AF_INET ? kMappedPrefix : 0};
  for (size_t i = 0; i < AddressBytes(family); ++i)
    ip.bits = ip.bits << 8 | static_cast<const uint8_t*>(bytes)[i];
  return ip;
}

void Ip::ToBytes(void* bytes) const {
  absl::uint128 rest = bits;
  for (size_t i = AddressBytes(family()); i > 0; --i, rest >>= 8)
    static_cast<uint8_t*>(bytes)[i - 1] = static_cast<uint8_t>(rest);
}

int Ip::family() const { return (bits >> 32) == kMappedPrefix ? AF_INET : AF_INET6; }

bool Ip::is_loopback() const { return bits == 1 || (bits >> 24) == (kMappedPrefix << 8U | 127U); }

std::string Ip::ToString() const {
  in6_addr bytes{};
  ToBytes(&bytes);
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(family(), &bytes, text.data(), text.size());
}

Endpoint Endpoint::Of(const sockaddr_storage& address) {
  if (address.ss_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(&address);
    return {Ip::FromBytes(AF_INET, &v4->sin_addr), ntohs(v4->sin_port)};
  }
  if (address.ss_family != AF_INET6) return {};
  const auto* v6 = reinterpret_cast<const sockaddr_in6*>(&address);
  return {Ip::FromBytes(AF_INET6, &v6->sin6_addr), ntohs(v6->sin6_port)};
}

Endpoint Endpoint::OwnEnd(int fd) { return AskForEnd(getsockname, fd); }

Endpoint Endpoint::OtherEnd(int fd) { return AskForEnd(getpeername, fd); }

std::optional<Endpoint> Endpoint::OfPeer(std::string_view uri) {
  // Such as "ipv4:10.0.0.7:4711" or "ipv6:%5B::1%5D:4711".
  if (!absl::ConsumePrefix(&uri, "ipv4:") && !absl::ConsumePrefix(&uri, "ipv6:%5B"))
    return std::nullopt;
  const size_t colon = uri.rfind(':');
  const std::optional<Ip> ip = Ip::Parse(uri.substr(0, colon));
  int port = 0;
  if (!ip.has_value() || !absl::SimpleAtoi(uri.substr(colon + 1), &port)) return std::nullopt;
  return Endpoint{*ip, port};
}

bool Subnet::Contains(const Ip& ip) const {
  return ip.family() == base.family() &&
         (prefix_bits == 0 || ((ip.bits ^ base.bits) >> (128 - prefix_bits)) == 0);
}

std::string Subnet::ToString() const {
  return absl::StrCat(base.ToString(), "/",
                      prefix_bits - (base.family() == AF_INET ? kMappedPrefixBits : 0));
}

absl::StatusOr<std::vector<Subnet>> ParseSubnets(const std::vector<std::string>& entries) {
  std::vector<Subnet> all;
  for (const std::string& entry : entries) {
    const absl::StatusOr<std::vector<Subnet>> subnets = SubnetsOfEntry(entry);
    if (!subnets.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("allow_from has '", entry, "', but ", subnets.status().message(),
                       ". List networks such as 10.0.0.0/8, addresses, or hosts' names."));
    }
    all.insert(all.end(), subnets->begin(), subnets->end());
    if (all.size() > kMaxSubnets) {
      return absl::InvalidArgumentError(absl::StrCat("allow_from has over ", kMaxSubnets,
                                                     " addresses. Join them into wider networks."));
    }
  }
  return all;
}

}  // namespace feedline
