#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/time/time.h"

namespace feedline {

// Decides when one slow task has held up all the other lanes for so long that its lanes should move
// to other tasks. A state machine with no clock or lock.
class SlowTaskWatch {
 public:
  static constexpr absl::Duration kTick = absl::Milliseconds(250);
  static constexpr absl::Duration kFirstPatience = absl::Seconds(3);
  // The data may be what is slow, so each complaint doubles the patience for this long.
  static constexpr absl::Duration kMemory = absl::Minutes(10);

  // Call it at each tick. `culprit` is the task for which the trainer and all other workers wait,
  // or 0. `start_time` is the longest that another lane took to start. Returns whether to complain.
  bool OnTick(int64_t culprit, absl::Duration start_time) {
    since_complaint_ += kTick;
    if (since_complaint_ > std::max(kMemory, 4 * patience_)) patience_ = kFirstPatience;
    if (culprit == 0 || (culprit != suspect_ && blame_ > kTick)) {
      // Even among equally fast workers, each is sometimes the last, so the blame fades again.
      blame_ = std::max(blame_ - 2 * kTick, absl::ZeroDuration());
      return false;
    }
    suspect_ = culprit;
    blame_ += kTick;
    if (blame_ < patience_ + 2 * start_time) return false;
    patience_ *= 2;
    blame_ = since_complaint_ = absl::ZeroDuration();
    return true;
  }

 private:
  int64_t suspect_ = 0;
  absl::Duration blame_;
  absl::Duration patience_ = kFirstPatience;
  absl::Duration since_complaint_;
};

}  // namespace feedline
