#include "loadtest/results/sweep.h"

#include "loadtest/results/verdict.h"
#include "loadtest/simulated_service.h"
#include "support/testing.h"

namespace feedline {
namespace {

LoadResult RunSimulated(double rate) {
  return SimulatedService{.rate = rate, .warmup_ms = 0, .duration_ms = 3000}.Run();
}

LoadResult SweepFor(const char* bound, double ceiling, RunAtRate run) {
  return Must(Sweep(ceiling, {Must(Threshold::Parse(bound))}, run));
}

TEST(SweepTest, FindsTheKneeOfALatencyCurve) {
  for (const double knee : {7.0, 33.0, 61.0, 97.0}) {
    const LoadResult result = SweepFor("p99<50ms", 0, [knee](double rate) {
      LoadResult step = RunSimulated(rate);
      if (rate > knee) step.measured.latency.Add(absl::Seconds(1), 100);
      return step;
    });
    EXPECT_LE(result.HighestRate(), knee);
    EXPECT_GE(result.HighestRate(), knee * (1 - kSweepResolution));
    EXPECT_EQ(result.load.target_rate, result.HighestRate());
    EXPECT_LE(result.steps.size(), kMostSweepSteps);
  }
}

TEST(SweepTest, LooseBoundDoesNotPassARateThatTheServiceCannotKeep) {
  EXPECT_NEAR(SweepFor("p99<1h", 1000, RunSimulated).HighestRate(), 100, 3);
}

TEST(SweepTest, FailsIfNoRateMeetsTheBound) {
  const LoadResult result = SweepFor("p99<1ms", 0, RunSimulated);
  EXPECT_EQ(result.HighestRate(), 0);
  EXPECT_THAT(JudgeResult(result, {}).Missed(), Contains(testing::StartsWith("some rate")));
}

TEST(SweepTest, OutageEndsItAndIsItsResult) {
  const LoadResult result = SweepFor("p99<50ms", 160, [](double rate) {
    return SimulatedService{
        .rate = rate, .frozen_from_ms = 2000, .frozen_ms = rate == 120 ? 3000 : 0}
        .Run();
  });
  EXPECT_EQ(result.steps.size(), 3);
  EXPECT_THAT(JudgeResult(result, {}).Missed(), testing::Contains("outages <= 0 (found 1)"));
}

TEST(SweepTest, KeepsItsBestStepIfALaterOneCannotRun) {
  for (const absl::Status& error : {absl::CancelledError(), absl::UnavailableError("gone")}) {
    const LoadResult result =
        SweepFor("p99<50ms", 160, [&](double rate) -> absl::StatusOr<LoadResult> {
          if (rate == 120) return error;
          return RunSimulated(rate);
        });
    EXPECT_EQ(result.HighestRate(), 80);
    EXPECT_NE(result.ended_early, "");
    EXPECT_EQ(JudgeResult(result, {}).ToStatus().ok(), absl::IsCancelled(error));
  }
}

}  // namespace
}  // namespace feedline
