#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "loadtest/results/result.h"

namespace feedline {

// Whether `baseline` can serve as the standard for a run, or else for a sweep. The error leaves the
// file's name to the caller.
absl::Status CheckBaseline(const LoadResult& baseline, bool for_sweep);

// Checks that a run's rate, median and 99th percentile, or a sweep's highest rate, are no worse
// than the mean of `baselines`. It allows the fraction `tolerance`, plus the baselines' own noise.
// It allows nothing for the noise of `result`, or a run with a stall would pass because it was
// unsteady.
std::vector<Check> CompareWithBaselines(const LoadResult& result,
                                        const std::vector<LoadResult>& baselines, double tolerance);

// A sentence on how the baseline's load differs, or nothing.
std::string DescribeOtherLoad(const LoadResult& result, const LoadResult& baseline);

}  // namespace feedline
