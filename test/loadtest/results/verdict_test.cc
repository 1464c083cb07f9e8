#include "loadtest/results/verdict.h"

#include "loadtest/results/comparison.h"
#include "loadtest/simulated_service.h"
#include "support/testing.h"

namespace feedline {
namespace {

using testing::StartsWith;

std::vector<std::string> MissedBy(const LoadResult& result,
                                  const std::vector<const char*>& bounds) {
  Standards standards;
  for (const char* bound : bounds) standards.thresholds.push_back(Must(Threshold::Parse(bound)));
  return JudgeResult(result, standards).Missed();
}

TEST(ThresholdTest, TakesBoundsAsPeopleTypeThem) {
  const LoadResult result = SimulatedService{}.Run();
  EXPECT_THAT(MissedBy(result, {"p99<11ms", " P(99.9) <= 0.011 S\r", "max < 11000µs", "mean>9ms",
                                "rate>=100/s", "fairness>=1", "error_rate<1%", "retries<1"}),
              testing::IsEmpty());
  EXPECT_THAT(MissedBy(result, {"p50<10ms", "rate>100"}),
              ElementsAre(StartsWith("p50 < 10 ms (found 10.0"), "rate > 100 (found 100)"));
}

TEST(ThresholdTest, SaysWhatIsWrongWithOne) {
  for (const auto& [text, phrase] :
       {std::pair("p99", "in quotes"), std::pair("p99<50", "with a unit"),
        std::pair("p101<1s", "any other percentile"), std::pair("speed>1", "error_rate"),
        std::pair("rate>nan", "a number"), std::pair("rate>5%", "a number")})
    EXPECT_TRUE(Fails(Threshold::Parse(text), Code::kInvalidArgument, phrase)) << text;
}

TEST(ThresholdTest, NoRequestMeetsNoLatencyBound) {
  EXPECT_THAT(MissedBy({}, {"p99<1s"}), testing::ElementsAre("p99 < 1000 ms (found no request)"));
}

TEST(VerdictOfLoadTest, OutagesAndFinalErrorsFailUnlessAThresholdAllowsThem) {
  LoadResult result = SimulatedService{.frozen_from_ms = 2000, .frozen_ms = 3000}.Run();
  result.measured.errors = {{"UNAVAILABLE", {.count = 50, .retried = 50}}, {"DATA_LOSS", {2}}};
  EXPECT_THAT(MissedBy(result, {}),
              testing::ElementsAre("outages <= 0 (found 1)", "errors <= 0 (found 2)"));
  EXPECT_THAT(MissedBy(result, {"outages<=1", "error_rate<1%"}), testing::IsEmpty());
  result.broke_off = true;
  EXPECT_THAT(MissedBy(result, {"outages<=1", "errors<3"}),
              ElementsAre(StartsWith("runs to its end")));
}

// Ten seconds at 10 ms, whose rates lie alternately `swing` below and above `rate`.
LoadResult RunAt(int64_t rate, int64_t swing = 0) {
  LoadResult result{.measured = {.length = absl::Seconds(10), .elements = 10 * rate}};
  result.measured.series.interval = absl::Seconds(1);
  for (int i = 0; i < 10; ++i) {
    Slice& slice = result.measured.series.slices.emplace_back(rate + (i % 2 == 0 ? -swing : swing));
    slice.latency.Add(absl::Milliseconds(10), slice.elements);
    result.measured.latency.Merge(slice.latency);
  }
  return result;
}

std::vector<std::string> MissedBeside(const LoadResult& result, std::vector<LoadResult> baselines) {
  return JudgeResult(result, {.baselines = std::move(baselines)}).Missed();
}

TEST(ComparisonTest, AllowsTheToleranceAndTheBaselinesOwnNoise) {
  const auto slower = ElementsAre(StartsWith("rate >= "));
  EXPECT_THAT(MissedBeside(RunAt(2000), {RunAt(1000)}), testing::IsEmpty());
  EXPECT_THAT(MissedBeside(RunAt(910), {RunAt(1000)}), testing::IsEmpty());
  EXPECT_THAT(MissedBeside(RunAt(905), {RunAt(1000)}), slower);
  EXPECT_THAT(MissedBeside(RunAt(820), {RunAt(1000, 100)}), testing::IsEmpty());
  EXPECT_THAT(MissedBeside(RunAt(790), {RunAt(1000, 100)}), slower);
  EXPECT_THAT(MissedBeside(RunAt(820), {RunAt(970), RunAt(1030)}), testing::IsEmpty());
  EXPECT_THAT(MissedBeside(RunAt(820, 800), {RunAt(1000)}), slower);
}

TEST(ComparisonTest, ShortStallShowsInTheTail) {
  EXPECT_THAT(MissedBeside(SimulatedService{.frozen_from_ms = 2000, .frozen_ms = 300}.Run(),
                           {SimulatedService{}.Run()}),
              ElementsAre(StartsWith("p99 <= ")));
}

TEST(ComparisonTest, BaselineMustBeSoundAndIsNotedIfItsLoadDiffers) {
  const LoadResult sound = SimulatedService{}.Run();
  EXPECT_TRUE(IsOk(CheckBaseline(sound, /*for_sweep=*/false)));
  EXPECT_TRUE(Fails(CheckBaseline(sound, /*for_sweep=*/true), Code::kInvalidArgument, "sweep"));
  const LoadResult out = SimulatedService{.frozen_from_ms = 2000, .frozen_ms = 3000}.Run();
  EXPECT_TRUE(Fails(CheckBaseline(out, /*for_sweep=*/false), Code::kInvalidArgument, "outage"));
  EXPECT_THAT(JudgeResult(SimulatedService{.readers = 2}.Run(), {.baselines = {sound}}).notes,
              testing::ElementsAre("The baseline had another load: readers 1 and not 2."));
}

}  // namespace
}  // namespace feedline
