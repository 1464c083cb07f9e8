#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"

namespace feedline {

// When the requests of an open loop are due. They are evenly spaced, and go to the readers in turn.
class Schedule {
 public:
  // `rate` is in requests a second, over all the readers.
  Schedule(absl::Time start, double rate, size_t readers)
      : start_(start), rate_(rate), readers_(static_cast<double>(readers)) {}

  // Between two requests of one reader.
  absl::Duration period() const { return absl::Seconds(readers_ / rate_); }

  // Each reader's requests count from 0.
  absl::Time DueAt(size_t reader, int64_t request) const {
    const double place = static_cast<double>(request) * readers_ + static_cast<double>(reader);
    return start_ + absl::Seconds(place / rate_);
  }

  // How many of the reader's requests are due at `now` or before.
  int64_t DueBy(size_t reader, absl::Time now) const {
    const double periods = absl::ToDoubleSeconds(now - start_) * rate_ / readers_;
    // From just below, so that rounding cannot make this disagree with DueAt.
    int64_t due = std::max<int64_t>(static_cast<int64_t>(periods) - 1, 0);
    while (DueAt(reader, due) <= now) ++due;
    return due;
  }

 private:
  absl::Time start_;
  double rate_;
  double readers_;
};

}  // namespace feedline
