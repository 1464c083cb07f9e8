#include "loadtest/measuring/latency_histogram.h"

#include <hdr/hdr_histogram.h>
#include <hdr/hdr_histogram_log.h>

#include <algorithm>
#include <cstdlib>

#include "absl/log/absl_check.h"

namespace feedline {
namespace {

constexpr int64_t kLongestNs = int64_t{30} * 24 * 3600 * 1'000'000'000;
constexpr int kSignificantDigits = 2;

int64_t ClampedNs(absl::Duration latency) {
  return std::clamp<int64_t>(absl::ToInt64Nanoseconds(latency), 0, kLongestNs);
}

}  // namespace

void LatencyHistogram::Close::operator()(hdr_histogram* counts) const { hdr_close(counts); }

hdr_histogram* LatencyHistogram::Allocated() {
  if (counts_ == nullptr) {
    hdr_histogram* made = nullptr;
    ABSL_CHECK_EQ(hdr_init(1, kLongestNs, kSignificantDigits, &made), 0);
    counts_.reset(made);
  }
  return counts_.get();
}

absl::StatusOr<LatencyHistogram> LatencyHistogram::Decode(std::string text) {
  LatencyHistogram decoded;
  if (text.empty()) return decoded;
  // The library could add to our histogram itself, but then it leaks the one that it has read.
  hdr_histogram* read = nullptr;
  const int error = hdr_log_decode(&read, text.data(), text.size());
  const std::unique_ptr<hdr_histogram, Close> owned(read);
  if (error != 0 || hdr_add(decoded.Allocated(), read) != 0)
    return absl::InvalidArgumentError("A histogram is damaged, or goes beyond 30 days.");
  return decoded;
}

void LatencyHistogram::Add(absl::Duration latency, int64_t times) {
  if (times > 0) hdr_record_values(Allocated(), ClampedNs(latency), times);
}

void LatencyHistogram::AddRamp(absl::Duration longest, absl::Duration step, int64_t steps,
                               int64_t times) {
  // Those that share a bucket go in together.
  for (int64_t done = 0; done < steps;) {
    const absl::Duration latency = longest - done * step;
    int64_t together = steps - done;
    if (together > 1 && latency > absl::ZeroDuration()) {
      const int64_t floor = hdr_lowest_equivalent_value(Allocated(), ClampedNs(latency));
      together = std::min(together, (latency - absl::Nanoseconds(floor)) / step + 1);
    }
    Add(latency, together * times);
    done += together;
  }
}

void LatencyHistogram::Merge(const LatencyHistogram& other) {
  if (other.count() > 0) hdr_add(Allocated(), other.counts_.get());
}

int64_t LatencyHistogram::count() const { return counts_ == nullptr ? 0 : counts_->total_count; }

absl::Duration LatencyHistogram::Quantile(double fraction) const {
  if (count() == 0) return absl::ZeroDuration();
  return absl::Nanoseconds(hdr_value_at_percentile(counts_.get(), 100 * fraction));
}

// The library's own sums in 64 bits, which the backlog of an overloaded run overflows.
absl::Duration LatencyHistogram::Mean() const {
  absl::Duration mean;
  ForEach([&](absl::Duration latency, int64_t times) {
    mean += latency * (static_cast<double>(times) / static_cast<double>(count()));
  });
  return mean;
}

void LatencyHistogram::ForEach(
    absl::FunctionRef<void(absl::Duration latency, int64_t times)> visit) const {
  if (count() == 0) return;
  hdr_iter bucket{};
  hdr_iter_recorded_init(&bucket, counts_.get());
  while (hdr_iter_next(&bucket))
    visit(absl::Nanoseconds(bucket.highest_equivalent_value), bucket.count);
}

std::string LatencyHistogram::Encode() const {
  if (count() == 0) return "";
  char* text = nullptr;
  ABSL_CHECK_EQ(hdr_log_encode(counts_.get(), &text), 0);
  return std::unique_ptr<char, decltype(&std::free)>(text, std::free).get();
}

}  // namespace feedline
