#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "absl/time/time.h"

namespace feedline {

// Turns counters into their rates over the last few seconds, or since the last look if that was
// earlier. No clock or lock.
template <size_t kCounters>
class RateWindow {
 public:
  using Values = std::array<double, kCounters>;

  static constexpr absl::Duration kLength = absl::Seconds(3);

  // The counters are 0 at `start`.
  explicit RateWindow(absl::Time start) : readings_{{start, {}}} {}

  // Per second.
  Values Look(const Values& counters, absl::Time now) {
    while (readings_.size() > 1 && now - readings_[1].time >= kLength)
      readings_.erase(readings_.begin());
    if (now - readings_.back().time >= kLength / 6) readings_.push_back({now, counters});
    const double seconds = absl::ToDoubleSeconds(now - readings_.front().time);
    Values rates{};
    for (size_t i = 0; i < kCounters && seconds > 0; ++i)
      rates[i] = (counters[i] - readings_.front().counters[i]) / seconds;
    return rates;
  }

 private:
  struct Reading {
    absl::Time time;
    Values counters;
  };

  std::vector<Reading> readings_;
};

}  // namespace feedline
