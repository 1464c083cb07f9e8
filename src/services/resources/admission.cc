#include "services/resources/admission.h"

#include <array>
#include <utility>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reactor/macros.h"
#include "services/common/text.h"

namespace feedline {
namespace {

constexpr const char* kHost = "host";

struct Dimension {
  uint64_t Capacity::* amount;
  const char* kind;
  std::string (*format)(double);
};

constexpr std::array<Dimension, 3> kDimensions = {{
    {&Capacity::memory_bytes, "memory", FormatBytes},
    {&Capacity::cache_bytes, "cache", FormatBytes},
    {&Capacity::millicores, "CPU",
     [](double milli) { return FormatCount(milli / 1000) + " cores"; }},
}};

Allocation ToAllocation(const Capacity& capacity) {
  Allocation allocation;
  for (const Dimension& dimension : kDimensions)
    allocation.push_back({{kHost, dimension.kind}, capacity.*dimension.amount});
  return allocation;
}

Capacity UsedIn(const ResourceTracker& tracker) {
  Capacity used;
  for (const Dimension& dimension : kDimensions)
    used.*dimension.amount = tracker.used({kHost, dimension.kind});
  return used;
}

}  // namespace

Admission::Admission(Capacity totals, EventLoop& loop)
    : totals_(totals),
      loop_(loop),
      tracker_(ResourceTracker::Create({{kHost, 1}}, ToAllocation(totals)).value()) {}

absl::StatusOr<bool> Admission::Request(Id id, Claim claim) {
  Allocation allocation = ToAllocation(claim.needs);
  MutexLock lock(mutex_);
  if (admitted_.contains(id) || waiting_.contains(id)) return admitted_.contains(id);
  FL_ASSIGN_OR_RETURN(const bool possible, tracker_.CouldEverFit(allocation));
  if (!possible) return absl::ResourceExhaustedError(Describe(claim.needs, {}));
  FL_ASSIGN_OR_RETURN(bool fits, tracker_.Reserve(allocation));
  if (!fits && stale_) {
    Recount();
    FL_ASSIGN_OR_RETURN(fits, tracker_.Reserve(allocation));
  }
  (fits ? admitted_ : waiting_)[id] = {std::move(claim), std::move(allocation)};
  ReviewSoon();
  return fits;
}

void Admission::Waive(Id id) {
  MutexLock lock(mutex_);
  const auto found = waiting_.find(id);
  if (found == waiting_.end()) return;
  found->second.waived = true;
  ReviewSoon();
}

void Admission::Release(Id id) {
  MutexLock lock(mutex_);
  waiting_.erase(id);
  if (admitted_.erase(id) == 0) return;
  stale_ = true;
  ReviewSoon();
}

std::string Admission::Shortage(Id id) {
  MutexLock lock(mutex_);
  const auto found = waiting_.find(id);
  if (found == waiting_.end()) return "";
  Recount();
  return Describe(found->second.claim.needs, UsedIn(tracker_));
}

Capacity Admission::reserved() {
  MutexLock lock(mutex_);
  Recount();
  return UsedIn(tracker_);
}

size_t Admission::waiting() const {
  MutexLock lock(mutex_);
  return waiting_.size();
}

void Admission::Recount() {
  if (!std::exchange(stale_, false)) return;
  std::vector<const Allocation*> live;
  live.reserve(admitted_.size());
  for (const auto& [id, entry] : admitted_) live.push_back(&entry.allocation);
  // Only absurd totals can overflow, and then the last count serves as well.
  tracker_.Recompute(live).IgnoreError();
}

std::string Admission::Describe(const Capacity& needs, const Capacity& reserved) const {
  std::vector<std::string> parts;
  for (const auto& [amount, kind, format] : kDimensions) {
    if (needs.*amount == 0 || needs.*amount + reserved.*amount <= totals_.*amount) continue;
    const auto show = [&](const Capacity& of) { return format(static_cast<double>(of.*amount)); };
    parts.push_back(absl::StrCat(
        "needs ", show(needs), " of ", kind, ", but the worker has ", show(totals_),
        reserved.*amount == 0 ? "" : absl::StrCat(", with ", show(reserved), " reserved")));
  }
  return absl::StrJoin(parts, "; ");
}

void Admission::ReviewSoon() {
  if (waiting_.empty() || std::exchange(review_is_posted_, true)) return;
  loop_.Post([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->Review(/*periodic=*/false);
  });
}

void Admission::Review(bool periodic) {
  std::vector<std::function<void()>> granted;
  MutexLock lock(mutex_);
  (periodic ? timer_runs_ : review_is_posted_) = false;
  Recount();
  std::vector<const Allocation*> moving;
  for (const auto& [id, entry] : admitted_) {
    if (!entry.claim.stands_still()) moving.push_back(&entry.allocation);
  }
  ResourceTracker beside_moving = tracker_;
  beside_moving.Recompute(moving).IgnoreError();

  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto candidate = next++;
    const Entry& entry = candidate->second;
    if (!beside_moving.Reserve(entry.allocation).value_or(false) && !entry.waived) continue;
    if (!tracker_.Reserve(entry.allocation).value_or(false)) {
      stale_ = true;
      ABSL_LOG_IF_EVERY_N_SEC(WARNING, !entry.waived, 10)
          << "Starting a task that " << Describe(entry.claim.needs, UsedIn(tracker_))
          << ", since the tasks that hold the room stand still and may be waiting for it";
    }
    granted.push_back(entry.claim.on_admitted);
    admitted_.insert(waiting_.extract(candidate));
  }
  if (!waiting_.empty() && !std::exchange(timer_runs_, true)) {
    loop_.PostAfter(kReviewInterval, [weak = weak_from_this()] {
      if (const auto self = weak.lock()) self->Review(/*periodic=*/true);
    });
  }
  lock.unlock();
  for (const std::function<void()>& on_admitted : granted) on_admitted();
}

}  // namespace feedline
