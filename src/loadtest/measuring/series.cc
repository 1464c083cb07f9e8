#include "loadtest/measuring/series.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace feedline {
namespace {

void JoinInPairs(Series& series) {
  std::vector<Slice> joined((series.slices.size() + 1) / 2);
  for (size_t i = 0; i < series.slices.size(); ++i) joined[i / 2].Merge(series.slices[i]);
  series.slices = std::move(joined);
  series.interval *= 2;
}

}  // namespace

void Slice::Merge(const Slice& other) {
  elements += other.elements;
  errors += other.errors;
  latency.Merge(other.latency);
}

Slice& Series::At(absl::Duration offset) {
  int64_t index = offset / interval;
  for (; std::cmp_greater_equal(index, kMostSlices); index /= 2) JoinInPairs(*this);
  if (index >= std::ssize(slices)) slices.resize(index + 1);
  return slices[index];
}

void Series::Cover(absl::Duration length) {
  if (length > absl::ZeroDuration()) At(length - absl::Nanoseconds(1));
}

absl::Duration Series::LengthOf(size_t index, absl::Duration length) const {
  return std::clamp(length - interval * index, absl::ZeroDuration(), interval);
}

void Series::Merge(const Series& other, absl::Duration offset, absl::Duration length) {
  while (interval < other.interval) JoinInPairs(*this);
  Cover(offset + length);
  for (size_t i = 0; i < other.slices.size(); ++i) {
    const absl::Duration span = other.LengthOf(i, length);
    if (span == absl::ZeroDuration()) break;
    const Slice& added = other.slices[i];
    const absl::Duration begin = offset + other.interval * i;
    const double share = std::min(absl::FDivDuration(interval - begin % interval, span), 1.0);
    const int64_t early = std::llround(share * static_cast<double>(added.elements));
    At(begin).elements += early;
    At(begin + span - absl::Nanoseconds(1)).elements += added.elements - early;
    Slice& middle = At(begin + span / 2);
    middle.errors += added.errors;
    middle.latency.Merge(added.latency);
  }
}

}  // namespace feedline
