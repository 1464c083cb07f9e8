#include "services/dispatcher/tables/worker_roster.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace feedline {
namespace {

bool IsWord(std::string_view text) {
  return !text.empty() &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

// "%port%" or "%port_name%".
bool IsPlaceholder(std::string_view port) {
  return port == "%port%" || (port.starts_with("%port_") && port.ends_with('%') &&
                              IsWord(port.substr(6, port.size() - 7)));
}

// Ports may be named, and hosts may be anything, so HostPort does not fit.
struct Parts {
  explicit Parts(std::string_view address) : host(address) {
    const size_t colon = address.rfind(':');
    if (colon == std::string_view::npos) return;
    if (const std::string_view rest = address.substr(colon + 1);
        IsWord(rest) || IsPlaceholder(rest)) {
      host = address.substr(0, colon);
      port = rest;
    }
  }

  std::string_view host;
  std::string_view port;
};

}  // namespace

absl::StatusOr<WorkerRoster::Place> WorkerRoster::Claim(
    const std::string& address, absl::FunctionRef<bool(const std::string&)> is_absent) {
  if (entries_.empty()) return Place();
  const Parts worker(address);
  const auto fits = [&worker](const std::string& entry) {
    const Parts open(entry);
    return !worker.port.empty() && open.host == worker.host &&
           (open.port.empty() || IsPlaceholder(open.port));
  };
  const auto its_own = [&](size_t i) { return holders_[i].empty() && entries_[i] == address; };
  const auto vacant = [&](size_t i) { return holders_[i].empty() && fits(entries_[i]); };
  const auto deserted = [&](size_t i) { return fits(entries_[i]) && is_absent(holders_[i]); };
  for (const auto suits :
       std::array<absl::FunctionRef<bool(size_t)>, 3>{its_own, vacant, deserted}) {
    for (int64_t i = 0; i < size(); ++i) {
      if (suits(i)) return Place{i, std::exchange(holders_[i], address)};
    }
  }

  std::vector<std::string_view> places;
  places.reserve(entries_.size());
  for (size_t i = 0; i < entries_.size(); ++i)
    places.emplace_back(holders_[i].empty() ? entries_[i] : holders_[i]);
  return absl::FailedPreconditionError(absl::StrCat(
      "Failed to assign an index for worker ", address,
      ". The worker's address is not configured, or other workers are already running at the "
      "configured host. Add it to worker_addresses, spelt as in its worker_address. To replace a "
      "worker, use its port, or wait until it is presumed dead. Configured workers list: [",
      absl::StrJoin(places, ", "), "]."));
}

bool WorkerRoster::Restore(int64_t index, const std::string& address) {
  if (entries_.empty()) return index == 0;
  if (index < 0 || index >= size() || !holders_[index].empty()) return false;
  holders_[index] = address;
  return true;
}

}  // namespace feedline
