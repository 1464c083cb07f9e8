#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "loadtest/results/result.h"
#include "loadtest/results/threshold.h"

namespace feedline {

// What a result must meet.
struct Standards {
  std::vector<Threshold> thresholds;
  // Each has passed CheckBaseline.
  std::vector<LoadResult> baselines;
  double tolerance = 0.1;
};

struct LoadVerdict {
  // The checks that failed, in words.
  std::vector<std::string> Missed() const;

  // An error that names the checks that failed, if any did.
  absl::Status ToStatus() const;

  std::vector<Check> checks;
  // What a reader of the figures should know.
  std::vector<std::string> notes;
};

// Applies the thresholds, and then the baselines. Unless a threshold allows some, there must also
// be no outage and no final error.
LoadVerdict JudgeResult(const LoadResult& result, const Standards& standards);

// The same for a step of a sweep, which has no baselines and must keep up with its target rate.
LoadVerdict JudgeSweepStep(const LoadResult& step, const std::vector<Threshold>& thresholds);

}  // namespace feedline
