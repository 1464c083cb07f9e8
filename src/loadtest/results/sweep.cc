#include "loadtest/results/sweep.h"

#include <optional>
#include <utility>

#include "loadtest/results/verdict.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

// A step with fewer requests than this would show nothing.
constexpr double kFewestRequests = 5;

// A run that is spoilt says nothing of its rate.
bool IsSpoilt(const LoadResult& run, const std::vector<Threshold>& thresholds) {
  return run.broke_off ||
         (!run.outages.empty() && !JudgeSweepStep(run, thresholds).ToStatus().ok());
}

}  // namespace

absl::StatusOr<LoadResult> Sweep(double ceiling, const std::vector<Threshold>& thresholds,
                                 RunAtRate run) {
  std::string tester_limit;
  if (ceiling == 0) {
    FL_ASSIGN_OR_RETURN(LoadResult closed, run(0));
    if (IsSpoilt(closed, thresholds) || !closed.ended_early.empty()) return closed;
    if (closed.measured.elements == 0)
      return absl::FailedPreconditionError("No element came within --duration. Raise that.");
    ceiling = closed.measured.rate();
    tester_limit = closed.tester_limit;
  }

  // The answer lies between `passed` and `failed`.
  double passed = 0;
  double failed = ceiling;
  std::vector<SweepStep> steps;
  std::optional<LoadResult> best;
  for (double rate = ceiling; steps.size() < kMostSweepSteps; rate = (passed + failed) / 2) {
    absl::StatusOr<LoadResult> step = run(rate);
    if (!step.ok() || (!step->ended_early.empty() && !step->broke_off)) {
      if (!best.has_value()) return step;
      best->broke_off = !step.ok() && !absl::IsCancelled(step.status());
      best->ended_early = best->broke_off ? step.status().ToString() : "interrupted";
      break;
    }
    const Measurement& measured = step->measured;
    const bool is_lowest = rate / 2 * absl::ToDoubleSeconds(measured.length) < kFewestRequests;
    steps.push_back(
        {rate, measured.rate(), measured.latency, JudgeSweepStep(*step, thresholds).Missed()});
    const bool passes = steps.back().missed.empty();
    const bool spoilt = IsSpoilt(*step, thresholds);
    (passes ? passed : failed) = rate;
    if (passes || passed == 0 || spoilt) best = *std::move(step);
    if (spoilt && !best->broke_off) best->ended_early = "an outage spoilt the sweep";
    if (spoilt || failed - passed <= kSweepResolution * failed || (passed == 0 && is_lowest)) break;
  }

  LoadResult result = std::move(best).value_or(LoadResult());
  result.steps = std::move(steps);
  if (passed == ceiling && result.tester_limit.empty()) result.tester_limit = tester_limit;
  return result;
}

}  // namespace feedline
