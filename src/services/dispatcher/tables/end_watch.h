#pragma once

#include <algorithm>

#include "absl/time/time.h"

namespace feedline {

// Decides whether an epoch is about to end, so that a stock trainer's heartbeat is worth parking.
// Parking one at any other time would gain nothing, and a trainer cannot destroy its iterator while
// a heartbeat is unanswered.
class EndWatch {
 public:
  static constexpr absl::Duration kLongestHold = absl::Milliseconds(1500);

  // Notes the end that the length of the dataset's previous epoch suggests.
  void ExpectFromHistory(absl::Time end) { from_history_ = end; }

  // One task, or one source of splits, will end at about this time. The last to end is what counts.
  void ExpectFromProgress(absl::Time end) { from_progress_ = std::max(from_progress_, end); }

  // Notes that a task has ended. That is better evidence than a forecast, since workers tend to
  // finish together.
  void OnTaskEnded(absl::Time now) {
    ExpectFromProgress(now);
    holds_ = 0;
  }

  // Returns whether to park a heartbeat now. If it returns true, it assumes that the heartbeat is
  // parked.
  bool TryHold(absl::Time now) {
    if (!IsNear(from_progress_, now) && !IsNear(from_history_, now)) return false;
    // All of an epoch's clients share one hold.
    if (now < hold_ends_) return true;
    if (holds_ == kMostHolds) return false;
    ++holds_;
    hold_ends_ = now + kLongestHold;
    return true;
  }

 private:
  // Park a heartbeat only if the end is expected within this time. The trainer's next heartbeat
  // comes a second after the reply, and can catch a later end.
  static constexpr absl::Duration kAhead = absl::Milliseconds(1250);
  // An end that is this overdue was a wrong guess, or the trainer has paused.
  static constexpr absl::Duration kOverdue = absl::Seconds(1);

  // After this many holds in which the epoch did not end, forecasts are no longer trusted. A
  // repeated source runs out again and again, and would otherwise cause a hold each time.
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
