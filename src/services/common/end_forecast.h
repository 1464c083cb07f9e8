#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "absl/time/time.h"

namespace feedline {

// Watches a sequence of known length, and forecasts its end when that is near. No clock or lock.
class EndForecast {
 public:
  static constexpr absl::Duration kHorizon = absl::Seconds(2);
  static constexpr absl::Duration kInterval = absl::Milliseconds(300);

  // A negative length is unknown or endless, and gives no forecasts.
  explicit EndForecast(int64_t length = -1) : remaining_(length) {}

  // Counts an item. Returns the time left at the recent rate, if that is within kHorizon, and at
  // most once in each kInterval.
  std::optional<absl::Duration> Count(absl::Time now) {
    if (remaining_ <= 0) return std::nullopt;
    --remaining_;
    if (since_ == absl::InfiniteFuture()) {
      since_ = now;
      return std::nullopt;
    }
    ++recent_;
    if (now - since_ < kInterval) return std::nullopt;
    const absl::Duration left =
        (now - std::exchange(since_, now)) / std::exchange(recent_, 0) * remaining_;
    return left <= kHorizon ? std::optional(left) : std::nullopt;
  }

 private:
  int64_t remaining_;
  // How many items have come since `since_`.
  int64_t recent_ = 0;
  absl::Time since_ = absl::InfiniteFuture();
};

}  // namespace feedline
