#pragma once

#include <algorithm>

#include "absl/time/time.h"

namespace feedline {

// Decides whether an epoch is about to end. Holding a heartbeat at any other time would gain
// nothing, and a trainer cannot destroy its iterator while a heartbeat is out.
class EndWatch {
 public:
  static constexpr absl::Duration kLongestHold = absl::Milliseconds(1500);

  // The dataset's previous epoch suggests this end.
  void ExpectFromHistory(absl::Time end) { from_history_ = end; }

  // One task, or one source of splits, will end at about this time. The last to end is what counts.
  void ExpectFromProgress(absl::Time end) { from_progress_ = std::max(from_progress_, end); }

  // Unlike a forecast, this is a fact, and workers tend to finish together.
  void OnTaskEnded(absl::Time now) {
    ExpectFromProgress(now);
    holds_ = 0;
  }

  // Says whether to hold a heartbeat now, and counts on its being held.
  bool TryHold(absl::Time now) {
    if (!IsNear(from_progress_, now) && !IsNear(from_history_, now)) return false;
    // All of an epoch's clients count as one.
    if (now < hold_ends_) return true;
    if (holds_ == kMostHolds) return false;
    ++holds_;
    hold_ends_ = now + kLongestHold;
    return true;
  }

 private:
  // A trainer's next heartbeat comes a second after the reply, so a later end is that one's to
  // catch.
  static constexpr absl::Duration kAhead = absl::Milliseconds(1250);
  // An end that is this overdue was a wrong guess, or the trainer has paused.
  static constexpr absl::Duration kOverdue = absl::Seconds(1);

  // A repeated source runs out again and again, so forecasts that keep failing are given up on.
  static constexpr int kMostHolds = 3;

  static bool IsNear(absl::Time end, absl::Time now) {
    return end <= now + kAhead && end >= now - kOverdue;
  }

  absl::Time from_history_ = absl::InfinitePast();
  absl::Time from_progress_ = absl::InfinitePast();
  absl::Time hold_ends_ = absl::InfinitePast();
  int holds_ = 0;
};

}  // namespace feedline
