#include "loadtest/measuring/outage_watch.h"

#include <algorithm>
#include <utility>

namespace feedline {

void OutageWatch::Look(absl::Time now, const Pulse& pulse) {
  const absl::Time previous = std::exchange(last_look_, now);
  if (now - previous > kLongestLookGap) {
    awake_since_ = now;
    if (now > window_.begin && previous < window_.end)
      longest_standstill_ = std::max(longest_standstill_, now - previous);
  }
  undecided_ = false;
  if (now <= window_.begin) return;
  // While the whole service is out, naming each worker would add nothing.
  const bool all_out = LookAt("", pulse.service, now, /*may_begin=*/true);
  for (const auto& [worker, liveness] : pulse.workers) LookAt(worker, liveness, now, !all_out);
}

bool OutageWatch::LookAt(const std::string& worker, const Liveness& liveness, absl::Time now,
                         bool may_begin) {
  if (!liveness.has_answered()) return false;
  const absl::Time since = liveness.silent_since();
  auto ongoing = ongoing_.find(worker);
  if (ongoing == ongoing_.end()) {
    if (!may_begin || since >= window_.end) return false;
    if (now - std::max(since, awake_since_) < limit_) {
      undecided_ = true;
      return false;
    }
    if (outages_.size() == kMostOutages) return true;
    ongoing = ongoing_.emplace(worker, outages_.size()).first;
    outages_.push_back({worker, std::max(since, window_.begin) - window_.begin});
  }
  Outage& outage = outages_[ongoing->second];
  const absl::Time until = std::min(std::max(now, liveness.last_answer), window_.end);
  outage.length = until - window_.begin - outage.at;
  if (now - since >= limit_) return true;
  ongoing_.erase(ongoing);
  return false;
}

}  // namespace feedline
