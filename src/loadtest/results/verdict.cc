#include "loadtest/results/verdict.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "loadtest/results/comparison.h"

namespace feedline {
namespace {

// Requests that are in flight at the two ends of a window need not cancel out.
constexpr double kShareThatKeepsUp = 0.98;
// Testers that shared less of their merged window did not load the service together.
constexpr double kLeastOverlap = 0.95;

// A backlog that grows slowly stays under any latency bound, for a while.
Check KeepsUp(const LoadResult& result) {
  const Measurement& measured = result.measured;
  return {
      .condition = "keeps up with the target rate",
      .found = absl::StrFormat("%.1f of %.1f a second", measured.rate(), result.load.target_rate),
      .passed = PerSecond(measured.elements + 1, measured.length) >=
                kShareThatKeepsUp * result.load.target_rate};
}

std::vector<Check> ApplyThresholds(const LoadResult& result,
                                   const std::vector<Threshold>& thresholds) {
  std::vector<Check> checks;
  if (result.broke_off) checks.push_back({"runs to its end", result.ended_early, false});
  const auto unless_bounded = [&](std::string_view rule,
                                  std::initializer_list<std::string_view> metrics) {
    const bool bounded = std::ranges::any_of(thresholds, [&](const Threshold& given) {
      return std::ranges::count(metrics, given.metric().name) > 0;
    });
    if (!bounded) checks.push_back(Threshold::Parse(rule)->Apply(result));
  };
  unless_bounded("outages<=0", {"outages"});
  unless_bounded("errors<=0", {"errors", "error_rate"});
  for (const Threshold& threshold : thresholds) checks.push_back(threshold.Apply(result));
  return checks;
}

}  // namespace

std::vector<std::string> LoadVerdict::Missed() const {
  std::vector<std::string> missed;
  for (const Check& check : checks) {
    if (!check.passed)
      missed.push_back(absl::StrCat(check.condition, " (found ", check.found, ")"));
  }
  return missed;
}

absl::Status LoadVerdict::ToStatus() const {
  const std::vector<std::string> missed = Missed();
  if (missed.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("The load test missed: ", absl::StrJoin(missed, "; ")));
}

LoadVerdict JudgeResult(const LoadResult& result, const Standards& standards) {
  LoadVerdict verdict{ApplyThresholds(result, standards.thresholds)};
  if (const absl::Duration length = result.measured.length;
      result.together.has_value() && *result.together < kLeastOverlap * length) {
    verdict.notes.push_back(absl::StrFormat(
        "The testers all measured together for only %.1f s of %.1f s, so the rate may be too low. "
        "Give each the same --start_at.",
        absl::ToDoubleSeconds(*result.together), absl::ToDoubleSeconds(length)));
  }
  if (const Check pace = KeepsUp(result); result.is_sweep()) {
    verdict.checks.push_back(pace);
    const bool found = result.HighestRate() > 0;
    if (!found) verdict.checks.push_back({"some rate meets the thresholds", "none", false});
  } else if (!pace.passed) {
    verdict.notes.push_back(absl::StrCat("The readers fell behind, with ", pace.found,
                                         ", so the latencies grow with --duration."));
  }
  if (result.measured.elements == 0)
    verdict.notes.emplace_back("No element arrived in the window.");
  if (!result.outages.empty())
    verdict.notes.emplace_back(
        "There was an outage. If such pauses are normal, raise --outage_after.");
  if (standards.baselines.empty()) return verdict;
  for (Check& check : CompareWithBaselines(result, standards.baselines, standards.tolerance))
    verdict.checks.push_back(std::move(check));
  for (const LoadResult& baseline : standards.baselines) {
    std::string note = DescribeOtherLoad(result, baseline);
    if (!note.empty() && std::ranges::count(verdict.notes, note) == 0)
      verdict.notes.push_back(std::move(note));
  }
  return verdict;
}

LoadVerdict JudgeSweepStep(const LoadResult& step, const std::vector<Threshold>& thresholds) {
  LoadVerdict verdict{ApplyThresholds(step, thresholds)};
  verdict.checks.push_back(KeepsUp(step));
  return verdict;
}

}  // namespace feedline
