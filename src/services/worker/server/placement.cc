#include "services/worker/server/placement.h"

#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

constexpr std::string_view kPortPlaceholder = "%port%";
constexpr const char* kLoopback = "127.0.0.1";

absl::StatusOr<std::string> InterfaceToDispatcher(const HostPort& dispatcher,
                                                  const Network& network) {
  const absl::StatusOr<std::string> ip = network.resolve(dispatcher.host);
  // A scheduler may publish the dispatcher's name only once that is running.
  if (!ip.ok()) return absl::UnavailableError(ip.status().message());
  if (IsLoopback(*ip) || IsWildcard(*ip)) return kLoopback;
  return network.interface_toward(*ip);
}

std::string DefaultAddress(const std::string& ip) {
  if (ip == kLoopback) return absl::StrCat("localhost:", kPortPlaceholder);
  return absl::StrContains(ip, ':') ? absl::StrCat("[", ip, "]:", kPortPlaceholder)
                                    : absl::StrCat(ip, ":", kPortPlaceholder);
}

// Places a worker whose worker_address is set. `listen_ip` is empty if its host is not.
absl::StatusOr<Placement> PlaceAdvertised(const std::string& advertised, std::string listen_ip,
                                          const HostPort& dispatcher, const Network& network) {
  FL_ASSIGN_OR_RETURN(const HostPort address, ParseWorkerAddress(advertised));
  // The name may be one that only other machines can resolve.
  const std::string ip = network.resolve(address.host).value_or("");
  // A machine's own name often resolves to loopback here, and to its real address elsewhere.
  const bool only_local = IsLoopbackName(address.host);
  if (listen_ip.empty() && only_local) listen_ip = ip;
  if (listen_ip.empty()) {
    FL_ASSIGN_OR_RETURN(listen_ip, InterfaceToDispatcher(dispatcher, network));
    if (!ip.empty() && !IsLoopback(ip) && !IsLoopback(listen_ip) && network.is_own(ip))
      listen_ip = ip;
  }

  if (IsLoopback(listen_ip) && !only_local) {
    return absl::InvalidArgumentError(absl::StrCat(
        "worker_address is '", advertised, "', but the worker listens on loopback (", listen_ip,
        "), where no other machine can reach it. Set --host=0.0.0.0, or leave worker_address "
        "unset."));
  }
  if (only_local && !IsLoopback(listen_ip) && !IsWildcard(listen_ip)) {
    return absl::InvalidArgumentError(
        absl::StrCat("worker_address is '", advertised, "', but the worker listens only on ",
                     listen_ip, ". Set --host=0.0.0.0, or leave worker_address unset."));
  }
  return Placement{std::move(listen_ip), advertised};
}

}  // namespace

std::string Placement::AddressFor(int bound_port) const {
  return absl::StrReplaceAll(advertised, {{kPortPlaceholder, absl::StrCat(bound_port)}});
}

absl::StatusOr<HostPort> ParseWorkerAddress(const std::string& worker_address) {
  absl::StatusOr<HostPort> address =
      HostPort::Parse(Placement{.advertised = worker_address}.AddressFor(1));
  if (address.ok()) return address;
  return absl::InvalidArgumentError(absl::StrCat("worker_address is '", worker_address, "', but ",
                                                 address.status().message(),
                                                 ". Write it as HOST:PORT or HOST:%port%."));
}

absl::StatusOr<Placement> PlaceWorker(const WorkerConfig& config, const HostPort& dispatcher,
                                      const Network& network) {
  std::string listen_ip;
  if (!config.host.empty()) {
    // Listening reports a host that does not resolve.
    listen_ip = network.resolve(config.host).value_or(config.host);
  }
  if (!config.worker_address.empty()) {
    return PlaceAdvertised(config.worker_address, std::move(listen_ip), dispatcher, network);
  }
  if (!listen_ip.empty() && !IsWildcard(listen_ip))
    return Placement{listen_ip, DefaultAddress(listen_ip)};
  FL_ASSIGN_OR_RETURN(const std::string interface, InterfaceToDispatcher(dispatcher, network));
  if (listen_ip.empty()) return Placement{interface, DefaultAddress(interface)};
  // It listens everywhere for the sake of other machines, to which "localhost" would mean their
  // own.
  return Placement{listen_ip,
                   DefaultAddress(IsLoopback(interface) ? network.outward() : interface)};
}

}  // namespace feedline
