#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

struct hdr_histogram;  // NOLINT(readability-identifier-naming): HdrHistogram's.

namespace feedline {

// An HdrHistogram of durations up to 30 days, in nanoseconds. The values that it reports are never
// too short, and at most 1% too long. It takes 46 KB once it holds a value.
class LatencyHistogram {
 public:
  // Reads the result of Encode, or of any other HdrHistogram library.
  static absl::StatusOr<LatencyHistogram> Decode(std::string text);

  LatencyHistogram() = default;
  LatencyHistogram(const LatencyHistogram& other) { Merge(other); }
  LatencyHistogram(LatencyHistogram&&) noexcept = default;
  LatencyHistogram& operator=(LatencyHistogram other) noexcept {
    counts_.swap(other.counts_);
    return *this;
  }

  void Add(absl::Duration latency, int64_t times = 1);

  // Adds `steps` latencies, each `times` times: `longest`, and then each shorter by `step`, which
  // is positive. Its cost has a bound, however many they are.
  void AddRamp(absl::Duration longest, absl::Duration step, int64_t steps, int64_t times = 1);

  void Merge(const LatencyHistogram& other);

  int64_t count() const;

  // The latency that `fraction` of all are no longer than. This and Mean are zero if it is empty.
  absl::Duration Quantile(double fraction) const;
  absl::Duration Mean() const;

  void ForEach(absl::FunctionRef<void(absl::Duration latency, int64_t times)> visit) const;

  // HdrHistogram's compressed form, in base64. Empty if this is.
  std::string Encode() const;

 private:
  struct Close {
    void operator()(hdr_histogram* counts) const;
  };

  hdr_histogram* Allocated();

  std::unique_ptr<hdr_histogram, Close> counts_;
};

}  // namespace feedline
