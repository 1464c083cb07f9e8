#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "loadtest/measuring/measurement.h"
#include "loadtest/measuring/outage_watch.h"

namespace feedline {

// TensorFlow's GetElement, and Feedline's stream, from the load tester's own lean client.
inline constexpr std::string_view kRawTransport = "raw";
inline constexpr std::string_view kRawStreamTransport = "raw_stream";

inline bool IsLean(std::string_view transport) {
  return transport == kRawTransport || transport == kRawStreamTransport;
}

// What was asked of a service.
struct Load {
  std::string transport;
  size_t workers = 0;
  size_t readers = 0;
  size_t connections = 0;
  size_t threads = 0;
  // Elements a second, or 0 for a closed loop.
  double target_rate = 0;
  std::string dataset_id;
  std::string sharding;
  std::string job_name;
  // Unknown for a dataset that somebody else registered.
  std::optional<int64_t> element_size;
};

// One condition, and how a result fared under it.
struct Check {
  std::string condition;
  std::string found;
  bool passed = false;
};

// One run of a sweep.
struct SweepStep {
  double target_rate = 0;
  double rate = 0;
  LatencyHistogram latency;
  // The conditions that it missed.
  std::vector<std::string> missed;
};

// The outcome of a load test. For a sweep, it is the outcome of the best step, with a list of all
// the steps.
struct LoadResult {
  // In bytes a second: of elements before compression, and of responses.
  std::optional<double> ElementByteRate() const;
  std::optional<double> WireByteRate() const;

  bool is_sweep() const { return !steps.empty(); }
  // The highest target of a step that missed nothing, or 0.
  double HighestRate() const;

  Load load;
  // A random id for each run that is part of it.
  std::vector<std::string> testers;
  // The start of the window, by the wall clock.
  absl::Time began;
  // For how much of it all the testers measured, if they are several.
  std::optional<absl::Duration> together;
  // Lean readers count the bytes of responses, and the others those of tensors.
  Measurement measured;
  std::vector<Outage> outages;
  double tester_cpu_cores = 0;
  // If the load tester held the figures back: how, and what to do.
  std::string tester_limit;
  // Why the test stopped before its time, if it did.
  std::string ended_early;
  // Whether the reason in `ended_early` is an error.
  bool broke_off = false;
  std::vector<SweepStep> steps;
};

// Joins the results of testers that ran side by side. The window reaches from the first start to
// the last end, so the rate is never above what the service gave.
absl::StatusOr<LoadResult> MergeResults(std::vector<LoadResult> results);

}  // namespace feedline
