#include "loadtest/measuring/measurement.h"

#include <algorithm>
#include <cmath>

namespace feedline {

double PerSecond(int64_t count, absl::Duration time) {
  return static_cast<double>(count) / absl::ToDoubleSeconds(std::max(time, absl::Microseconds(1)));
}

void Measurement::Merge(const Measurement& other, absl::Duration offset) {
  length = std::max(length, offset + other.length);
  elements += other.elements;
  bytes += other.bytes;
  unanswered += other.unanswered;
  // The readers of a job see the same epochs end.
  epochs = std::max(epochs, other.epochs);
  readers += other.readers;
  squared_shares += other.squared_shares;
  latency.Merge(other.latency);
  waits.Merge(other.waits);
  for (const auto& [code, added] : other.errors) {
    ErrorTally& tally = errors[code];
    if (tally.count == 0) tally.first_message = added.first_message;
    tally.count += added.count;
    tally.retried += added.retried;
  }
  for (const auto& [worker, count] : other.elements_by_worker) elements_by_worker[worker] += count;
  series.Merge(other.series, offset, other.length);
}

void Measurement::AddOmittedRequests() {
  const absl::Duration pace = waits.Mean();
  if (pace == absl::ZeroDuration()) return;
  // A stream's answer is a frame of many elements.
  const int64_t elements_in_answer =
      std::llround(static_cast<double>(latency.count()) / static_cast<double>(waits.count()));
  waits.ForEach([&](absl::Duration wait, int64_t times) {
    latency.AddRamp(wait - pace, pace, wait / pace - 1, times * elements_in_answer);
  });
}

int64_t Measurement::retries() const {
  int64_t sum = 0;
  for (const auto& [code, tally] : errors) sum += tally.retried;
  return sum;
}

int64_t Measurement::final_errors() const {
  int64_t sum = 0;
  for (const auto& [code, tally] : errors) sum += tally.count - tally.retried;
  return sum;
}

double Measurement::fairness() const {
  if (squared_shares == 0) return 1;
  const auto sum = static_cast<double>(elements);
  return sum * sum / (static_cast<double>(readers) * squared_shares);
}

}  // namespace feedline
