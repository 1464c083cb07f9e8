#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "absl/time/time.h"

namespace feedline {

// Counts durations in fixed buckets, with no lock. Thread-safe.
class DurationHistogram {
 public:
  // Inclusive, in microseconds. One more bucket takes the rest.
  static constexpr std::array<int64_t, 12> kUpperBounds = {
      100,     300,     1000,      3000,      10'000,     30'000,
      100'000, 300'000, 1'000'000, 3'000'000, 10'000'000, 30'000'000};

  void Add(absl::Duration time) {
    const int64_t microseconds = absl::ToInt64Microseconds(time);
    counts_[std::ranges::lower_bound(kUpperBounds, microseconds) - kUpperBounds.begin()].fetch_add(
        1, std::memory_order_relaxed);
    microseconds_.fetch_add(microseconds, std::memory_order_relaxed);
  }

  uint64_t count(size_t bucket) const { return counts_.at(bucket); }
  absl::Duration sum() const { return absl::Microseconds(microseconds_.load()); }

 private:
  std::array<std::atomic<uint64_t>, kUpperBounds.size() + 1> counts_{};
  std::atomic<int64_t> microseconds_ = 0;
};

}  // namespace feedline
