#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/time/time.h"
#include "loadtest/measuring/latency_histogram.h"

namespace feedline {

// What happened in one slice of time.
struct Slice {
  void Merge(const Slice& other);

  int64_t elements = 0;
  int64_t errors = 0;
  LatencyHistogram latency;
};

// A measurement's time, cut into equal slices. If there would be more than kMostSlices, it joins
// them in pairs.
struct Series {
  static constexpr size_t kMostSlices = 120;

  // The slice that holds the moment at `offset`.
  Slice& At(absl::Duration offset);

  // Makes sure of a slice for each moment before `length`, even if nothing happened in it.
  void Cover(absl::Duration length);

  // The length of a slice, of which the last is cut short at `length`.
  absl::Duration LengthOf(size_t index, absl::Duration length) const;

  // Adds a series that began `offset` later, and lasted for `length`. The elements of a slice that
  // lies across two of these are shared in proportion.
  void Merge(const Series& other, absl::Duration offset, absl::Duration length);

  absl::Duration interval = absl::Milliseconds(250);
  std::vector<Slice> slices;
};

}  // namespace feedline
