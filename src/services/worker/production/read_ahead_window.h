#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/time/time.h"

namespace feedline {

// Decides how many bytes a task prepares ahead of its readers. A state machine with no clock or
// lock.
//
// The window starts at one element, so that one worker does not take all of a small dataset. It
// grows only when it is the reason that something waits. A slow pipeline never fills the window,
// and a slow reader never empties it, so neither makes it grow.
class ReadAheadWindow {
 public:
  static constexpr size_t kMaxBytes = size_t{64} << 20U;
  // A producer that sleeps for less than this spends too much of its time being woken.
  static constexpr absl::Duration kShortPause = absl::Milliseconds(10);
  static constexpr absl::Duration kLongPause = absl::Seconds(2);

  size_t bytes() const { return bytes_; }

  // The producer filled the window, with an element of this size, and pauses.
  void OnFull(size_t element_bytes, absl::Time now) {
    element_bytes_ = element_bytes;
    paused_at_ = now;
    held_back_ = true;
  }

  // Readers drained half of the window, and the producer resumes.
  void OnRoom(absl::Time now) {
    // Readers can be so quick that OnFull has not been reported yet.
    if (paused_at_ == absl::InfiniteFuture()) return;
    const absl::Duration pause = now - std::exchange(paused_at_, absl::InfiniteFuture());
    if (pause < kShortPause) Grow();
    if (pause > kLongPause) bytes_ = std::max<size_t>(bytes_ / 2, 1);
  }

  // A reader found nothing.
  void OnStarved() {
    if (held_back_) Grow();
  }

 private:
  void Grow() {
    bytes_ = std::min(2 * std::max(bytes_, element_bytes_), kMaxBytes);
    held_back_ = false;
  }

  // A queue always takes one element, whatever its limit.
  size_t bytes_ = 1;
  size_t element_bytes_ = 0;
  absl::Time paused_at_ = absl::InfiniteFuture();
  // Whether the producer has paused since the window last grew.
  bool held_back_ = false;
};

}  // namespace feedline
