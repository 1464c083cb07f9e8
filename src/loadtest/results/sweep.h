#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "loadtest/results/result.h"
#include "loadtest/results/threshold.h"

namespace feedline {

// A sweep stops when the lowest rate that failed is within this fraction of the highest that
// passed.
inline constexpr double kSweepResolution = 0.03;
inline constexpr size_t kMostSweepSteps = 12;

// Makes one run at a rate, or in a closed loop if that is 0. Each must be a job of its own, or it
// could be served from what the workers made ahead during the last.
using RunAtRate = absl::FunctionRef<absl::StatusOr<LoadResult>(double rate)>;

// Finds by bisection the highest rate that meets `thresholds`, and with which the readers keep up.
// It looks no higher than `ceiling`, or if that is 0, than the rate of a closed loop. An outage
// ends it, as does a run that ends early.
absl::StatusOr<LoadResult> Sweep(double ceiling, const std::vector<Threshold>& thresholds,
                                 RunAtRate run);

}  // namespace feedline
