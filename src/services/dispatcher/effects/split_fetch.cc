#include "services/dispatcher/effects/split_fetch.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"

namespace feedline {

void SplitFetch::Run(SplitSource& source, const std::function<void()>& on_ready) {
  using Then = SplitDealer::Fetched::Then;
  const absl::Status positioned = order_.reposition ? Reposition(source) : absl::OkStatus();
  Then then = positioned.ok() ? Then::kMore : Then::kCouldNotReposition;
  {
    MutexLock lock(mutex_);
    part_ = {source.size(), positioned.ok() ? source.Bookmark() : "", {}, then, positioned};
  }
  if (!positioned.ok()) on_ready();
  for (int64_t count = 1; then == Then::kMore; ++count) {
    absl::StatusOr<std::optional<Split>> next = source.Next();
    MutexLock lock(mutex_);
    if (!next.ok()) {
      then = Then::kError;
      part_.error = next.status();
    } else if (std::optional<Split>& split = *next; split.has_value()) {
      part_.splits.push_back(*std::move(split));
      if (count == order_.count) then = Then::kDone;
    } else {
      then = Then::kEndOfPass;
    }
    part_.then = then;
    if (std::exchange(announced_, true)) continue;
    lock.unlock();
    on_ready();
  }
}

SplitDealer::Fetched SplitFetch::TakePart() {
  MutexLock lock(mutex_);
  announced_ = false;
  return std::exchange(part_, {});
}

absl::Status SplitFetch::Reposition(SplitSource& source) const {
  FL_RETURN_IF_ERROR(source.Reset());
  if (!order_.bookmark.empty()) FL_RETURN_IF_ERROR(source.GoTo(order_.bookmark));
  for (int64_t skipped = 0; skipped < order_.skip; ++skipped) {
    FL_ASSIGN_OR_RETURN(const std::optional<Split> split, source.Next());
    if (split.has_value()) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("The dataset has ", order_.skip - skipped,
                     " fewer splits than were dealt before the dispatcher restarted. Its input has "
                     "changed, so start the epoch again."));
  }
  return absl::OkStatus();
}

}  // namespace feedline
