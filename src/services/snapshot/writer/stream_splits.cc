#include "services/snapshot/writer/stream_splits.h"

#include <algorithm>
#include <utility>

#include "reactor/macros.h"
#include "services/common/limits.h"

namespace feedline::snapshot {
namespace {

// A lease is about this much work.
constexpr absl::Duration kLeaseTime = absl::Milliseconds(100);
// And at most this part of what went before, since a pipeline that is filling its buffers looks far
// quicker than it is.
constexpr int64_t kLeaseDivisor = 8;

}  // namespace

absl::StatusOr<std::optional<Split>> StreamSplits::Next() {
  MutexLock taking(taking_);
  MutexLock lock(mutex_);
  if (!health_.ok()) return std::nullopt;
  SplitPlace place = place_;
  lock.unlock();
  absl::StatusOr<std::optional<Split>> split = Take(place);
  lock.lock();
  place_.next_split = place.next_split;
  health_ = split.status();
  return split;
}

absl::StatusOr<std::optional<Split>> StreamSplits::Take(SplitPlace& place) {
  while (!cancel_.stop_requested()) {
    if (held_.empty()) {
      if (ended_pass_ == place.repetition) return std::nullopt;
      FL_RETURN_IF_ERROR(Refill(place));
      continue;
    }
    if (held_.front().id.pass > place.repetition) return std::nullopt;
    Held next = std::move(held_.front());
    held_.pop_front();
    // An earlier run may have read further ahead, in a pass that it then cut short.
    const bool passed = next.id.local < place.next_split || next.id.pass < place.repetition;
    place.next_split = std::max(place.next_split, next.id.local + 1);
    if (passed) continue;
    if (next.split.has_value()) return std::move(next.split);
    return ReadSplit(*options_.files, {options_.identity.base_path()}, next.id);
  }
  return absl::CancelledError("The snapshot's writer has stopped.");
}

absl::Status StreamSplits::Refill(SplitPlace place) {
  Asked asked = asked_.has_value() ? *std::move(asked_) : Ask(place.repetition, place.next_split);
  asked_.reset();
  FL_ASSIGN_OR_RETURN(wire::LeaseSnapshotSplitsResponse lease, asked.answer.get());
  const int64_t pass = asked.request.wanted().repetition_index();
  int64_t received = lease.first_index();
  FL_RETURN_IF_ERROR(HoldEarlier(asked.request.received(), received));
  for (Split& split : *lease.mutable_splits())
    held_.push_back({{.pass = pass, .local = received++}, std::move(split)});
  if (lease.end_of_splits()) ended_pass_ = pass;
  if (!options_.may_lease_ahead || lease.splits().empty()) return absl::OkStatus();

  const absl::Time now = options_.clock->Now();
  const absl::Duration took =
      std::max(now - std::exchange(last_refill_, now), absl::Microseconds(1));
  dealt_ += lease.splits_size();
  lease_size_ =
      std::clamp<int64_t>(std::min(dealt_ / kLeaseDivisor, kLeaseTime * lease.splits_size() / took),
                          1, limits::kSnapshotLeaseSplits);
  // The dispatcher then writes the next lease's files while the pipeline works through this one.
  if (lease_size_ > 1 && !lease.end_of_splits()) asked_ = Ask(pass, received);
  return absl::OkStatus();
}

absl::Status StreamSplits::HoldEarlier(int64_t first, int64_t end) {
  if (first == end) return absl::OkStatus();
  const wire::GetSnapshotSplitRequest& identity = options_.identity;
  const Layout layout{identity.base_path()};
  const std::string folder = layout.Source(identity.stream_index(), identity.source_index());
  if (first > end) {
    return Damaged(absl::StrCat("The dispatcher knows of ", end, " splits in ", folder,
                                ", but the pipeline has had ", first));
  }
  FL_ASSIGN_OR_RETURN(
      const SplitListing listing,
      ListSplits(*options_.files, layout, identity.stream_index(), identity.source_index()));
  for (const SplitId& id : listing.splits) {
    if (id.local != first || first == end) continue;
    held_.push_back({id});
    ++first;
  }
  return first == end ? absl::OkStatus() : Damaged(absl::StrCat(folder, " lacks split ", first));
}

StreamSplits::Asked StreamSplits::Ask(int64_t pass, int64_t received) {
  Asked asked;
  *asked.request.mutable_wanted() = options_.identity;
  asked.request.mutable_wanted()->set_repetition_index(pass);
  asked.request.set_count(lease_size_);
  asked.request.set_received(received);
  asked.answer = options_.dispatcher->Ask(asked.request, cancel_.get_token());
  return asked;
}

absl::Status StreamSplits::Reset() {
  MutexLock lock(mutex_);
  ++place_.repetition;
  return absl::OkStatus();
}

std::optional<SplitPlace> StreamSplits::place() const {
  MutexLock lock(mutex_);
  return place_;
}

void StreamSplits::ReturnTo(SplitPlace place) {
  MutexLock lock(mutex_);
  place_ = place;
}

absl::Status StreamSplits::health() const {
  MutexLock lock(mutex_);
  return health_;
}

}  // namespace feedline::snapshot
