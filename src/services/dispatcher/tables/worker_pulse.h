#pragma once

#include <algorithm>
#include <utility>

#include "absl/time/time.h"

namespace feedline {

// Follows one worker's signs of life, and says when its silence calls for a probe. No clock or
// lock.
class WorkerPulse {
 public:
  static constexpr absl::Duration kShortestSilence = absl::Seconds(5);
  // TensorFlow's workers do not state their interval. This is its default.
  static constexpr absl::Duration kAssumedInterval = absl::Seconds(30);

  absl::Time last_sign() const { return last_sign_; }

  // A restored worker counts as heard from at the restart, until it has been `heard`.
  absl::Time last_heartbeat() const { return std::max(last_heartbeat_, restored_); }
  bool heard() const { return last_heartbeat_ != absl::InfinitePast(); }

  void OnRestored(absl::Time now) { last_sign_ = restored_ = now; }

  void OnHeartbeat(absl::Time now) {
    const absl::Duration gap = now - std::exchange(last_heartbeat_, now);
    // Take the shorter of the last two gaps, so that one outage is not mistaken for the worker's
    // usual interval.
    observed_ = std::min(gap, std::exchange(last_gap_, gap));
    OnSign(now);
  }

  // Starts the silence over: the worker answered a probe, or the dispatcher was not listening.
  void OnSign(absl::Time now) {
    last_sign_ = now;
    connection_closed_ = false;
  }

  void OnConnectionClosed() { connection_closed_ = true; }
  void OnConnectionOpened() { connection_closed_ = false; }
  // Whether the worker's connection has closed since its last sign of life.
  bool connection_closed() const { return connection_closed_; }

  // `stated` is the interval that the worker gave, or zero.
  bool IsOverdue(absl::Duration timeout, absl::Duration stated, absl::Time now) const {
    absl::Duration interval = stated > absl::ZeroDuration() ? stated : kAssumedInterval;
    if (observed_ != absl::InfiniteDuration()) interval = std::max(stated, observed_);
    return now - last_sign_ > std::max({timeout, 3 * interval, kShortestSilence});
  }

  // Set from asking for a probe until its outcome.
  bool probing = false;

 private:
  absl::Time last_sign_;
  bool connection_closed_ = false;
  absl::Time restored_ = absl::InfinitePast();
  absl::Time last_heartbeat_ = absl::InfinitePast();
  absl::Duration last_gap_ = absl::InfiniteDuration();
  absl::Duration observed_ = absl::InfiniteDuration();
};

}  // namespace feedline
