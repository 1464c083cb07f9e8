#include "services/dispatcher/tables/history.h"

#include <algorithm>
#include <utility>

#include "services/admin/survey.h"
#include "services/common/limits.h"
#include "services/common/text.h"

namespace feedline {

void History::AddWarning(std::string kind, std::string_view text, double unix_time) {
  const auto known = std::ranges::find(warnings_, kind, &WarningGroup::kind);
  if (known == warnings_.end()) {
    warnings_.emplace_back(std::move(kind)).shown.set_first_unix_time(unix_time);
  } else {
    warnings_.splice(warnings_.end(), warnings_, known);
  }
  wire::ClusterStatus::Warning& group = warnings_.back().shown;
  std::string latest = Printable(text, limits::kWarningBytes);
  auto& earlier = *group.mutable_earlier();
  earlier.erase(std::remove(earlier.begin(), earlier.end(), latest), earlier.end());
  if (group.count() > 0 && group.text() != latest) group.add_earlier(group.text());
  // Keep the first text, which tells how the trouble began, and drop the second.
  if (earlier.size() > limits::kEarlierWarnings) earlier.DeleteSubrange(1, 1);
  group.set_text(std::move(latest));
  group.set_unix_time(unix_time);
  group.set_count(group.count() + 1);
  if (warnings_.size() <= limits::kWarningGroups) return;
  warnings_omitted_ += warnings_.front().shown.count();
  warnings_.pop_front();
}

void History::AddEpoch(wire::EndedEpoch ended) {
  // An epoch that nobody reads is kept for a while, and so is heard of after later ones.
  const auto place =
      std::ranges::upper_bound(epochs_, ended.unix_time(), {}, &wire::EndedEpoch::unix_time);
  epochs_.insert(place, std::move(ended));
  if (epochs_.size() <= limits::kEndedEpochs) return;
  const bool mostly_wrong =
      std::cmp_greater(std::ranges::count_if(epochs_, WentWrong), limits::kEndedEpochs / 2);
  epochs_.erase(std::ranges::find(epochs_, mostly_wrong, WentWrong));
  ++epochs_omitted_;
}

wire::EndedEpoch* History::FindEpoch(int64_t id) {
  const auto found = std::ranges::find(epochs_, id, &wire::EndedEpoch::id);
  return found == epochs_.end() ? nullptr : &*found;
}

void History::Describe(wire::ClusterStatus& status) const {
  for (const WarningGroup& group : warnings_) *status.add_warnings() = group.shown;
  status.set_warnings_omitted(warnings_omitted_);
  status.mutable_ended_epochs()->Assign(epochs_.begin(), epochs_.end());
  status.set_ended_epochs_omitted(epochs_omitted_);
}

}  // namespace feedline
