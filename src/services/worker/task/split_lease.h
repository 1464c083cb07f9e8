#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/time/time.h"
#include "feedline/engine.h"
#include "feedline/wire/extension.pb.h"
#include "services/common/limits.h"

namespace feedline {

// A task's current lease on one source's splits, and the size of its next. A state machine with no
// clock or lock.
//
// A sudden death loses the lease, so it is sized to last only a moment: a slow pipeline takes its
// splits one by one. It also stays a small part of what the task has used, since a burst, such as
// an interleave opening its files, says nothing of the pace to come.
class SplitLease {
 public:
  static constexpr absl::Duration kLifetime = absl::Milliseconds(50);

  std::optional<Split> Take() {
    if (unused() == 0) return std::nullopt;
    ++used_in_all_;
    return std::move(*lease_.mutable_splits(used_++));
  }

  int64_t unused() const { return lease_.splits_size() - used_; }

  // Fills in the lease's part of the request. Call it only when nothing is unused.
  void AskForNext(wire::LeaseSplitsRequest& request, absl::Time now) const {
    const double at_this_pace =
        used_ * absl::FDivDuration(kLifetime, std::max(now - granted_, absl::Microseconds(1)));
    const int64_t most = std::min(1 + used_in_all_ / 16, limits::kLeaseSplits);
    request.set_previous_lease(lease_.lease_id());
    request.set_count(
        static_cast<int64_t>(std::clamp(at_this_pace, 1.0, static_cast<double>(most))));
  }

  // `lease` holds at least one split.
  void OnGranted(wire::LeaseSplitsResponse lease, absl::Time now) {
    lease_ = std::move(lease);
    used_ = 0;
    granted_ = now;
  }

  // The pipeline has no use for the rest of this pass.
  void DropRest() { used_ = lease_.splits_size(); }

  // Gives up what is unused, and says how much was not.
  wire::TaskReport::LeaseUse Surrender() {
    lease_.mutable_splits()->DeleteSubrange(used_, lease_.splits_size() - used_);
    wire::TaskReport::LeaseUse use;
    use.set_lease_id(lease_.lease_id());
    use.set_used(used_);
    return use;
  }

 private:
  wire::LeaseSplitsResponse lease_;
  int used_ = 0;
  int64_t used_in_all_ = 0;
  absl::Time granted_;
};

}  // namespace feedline
