#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace feedline {

// Decides how many bytes a reader lets one worker send ahead. A state machine with no clock or
// lock. In its methods, `starvations` is how often the trainer has found no element so far.
//
// The window starts at one element, so that one reader does not take all of a small shared epoch.
// It grows only when it is the reason that the trainer waited.
class CreditWindow {
 public:
  // Returns the window, capped at `share`, which is this link's part of the reader's buffer.
  size_t bytes(size_t share) const { return std::clamp<size_t>(share, 1, bytes_); }
  size_t element_bytes() const { return element_bytes_; }

  // Elements have come, the last of this size. `limited` says that the worker has more. Returns
  // whether the window grew.
  bool OnFrame(size_t element_bytes, bool limited, uint64_t starvations, size_t share) {
    element_bytes_ = element_bytes;
    const bool starved = std::exchange(starvations_at_frame_, starvations) != starvations;
    if (!std::exchange(limited_, limited) || !starved || bytes_ >= share) return false;
    bytes_ = std::min(kGrowth * std::max(bytes_, element_bytes), share);
    return true;
  }

  // Call it every few seconds. It shrinks the window if the trainer has not waited.
  void OnTick(uint64_t starvations) {
    if (std::exchange(starvations_at_tick_, starvations) == starvations)
      bytes_ = std::max<size_t>(bytes_ / 2, 1);
  }

 private:
  static constexpr size_t kGrowth = 4;

  // A worker always sends one element, whatever its size.
  size_t bytes_ = 1;
  size_t element_bytes_ = 0;
  bool limited_ = false;
  uint64_t starvations_at_frame_ = 0;
  uint64_t starvations_at_tick_ = 0;
};

}  // namespace feedline
