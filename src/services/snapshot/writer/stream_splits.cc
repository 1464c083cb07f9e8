#include "services/snapshot/writer/stream_splits.h"

#include <algorithm>
#include <utility>

#include "reactor/macros.h"

namespace feedline::snapshot {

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
  wire::GetSnapshotSplitRequest request = options_.identity;
  request.set_repetition_index(place.repetition);
  request.set_received(place.next_split);
  FL_ASSIGN_OR_RETURN(wire::GetSnapshotSplitResponse response,
                      options_.dispatcher->Ask(request, cancel_.get_token()));
  const int64_t local = response.local_split_index();
  FL_RETURN_IF_ERROR(HoldEarlier(place.next_split, local));
  if (response.has_split()) {
    held_.push_back(
        {{.pass = place.repetition, .local = local}, std::move(*response.mutable_split())});
  } else if (response.end_of_splits() || held_.empty()) {
    ended_pass_ = place.repetition;
  }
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
