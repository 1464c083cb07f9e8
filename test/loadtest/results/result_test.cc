#include "loadtest/results/result.h"

#include "absl/strings/str_replace.h"
#include "loadtest/reports/json_report.h"
#include "loadtest/simulated_service.h"
#include "support/testing.h"

namespace feedline {
namespace {

TEST(MergeResultsTest, TestersSideBySideAddUp) {
  const SimulatedService stalled{.frozen_from_ms = 2000, .frozen_ms = 3000};
  SimulatedService slower = stalled;
  slower.answer_ms = 20;
  slower.tester = "b";
  const LoadResult merged = Must(MergeResults({stalled.Run(), slower.Run()}));
  EXPECT_EQ(merged.load.readers, 2);
  EXPECT_EQ(merged.measured.rate(), 75);
  EXPECT_DOUBLE_EQ(merged.measured.fairness(), 0.9);
  EXPECT_EQ(merged.measured.elements_by_worker.at("worker"), 450);
  EXPECT_NEAR(MsAt(merged.measured.waits, 0.5), 10.05, 0.05);
  EXPECT_NEAR(MsAt(merged.measured.waits, 0.9), 20.1, 0.1);
  EXPECT_EQ(merged.outages.size(), 1);
  EXPECT_EQ(merged.together, absl::Seconds(6));
}

TEST(MergeResultsTest, TestersInTurnDoNotDoubleTheRate) {
  const LoadResult merged = Must(MergeResults(
      {SimulatedService{.warmup_ms = 7000, .tester = "b"}.Run(), SimulatedService{}.Run()}));
  EXPECT_EQ(merged.began, AtMs(1000));
  EXPECT_EQ(merged.measured.rate(), 100);
  EXPECT_THAT(merged.measured.series.slices, Each(testing::Field(&Slice::elements, 25)));
  EXPECT_THAT(JudgeResult(merged, {}).notes, ElementsAre(testing::HasSubstr("0.0 s of 12.0 s")));
}

TEST(MergeResultsTest, RefusesWhatWouldGiveFalseFigures) {
  const LoadResult first = SimulatedService{}.Run();
  const auto refused = [&first](const LoadResult& second, std::string_view phrase) {
    return Fails(MergeResults({first, second}), Code::kInvalidArgument, phrase);
  };
  EXPECT_TRUE(refused(first, "Give each run once"));
  EXPECT_TRUE(refused(SimulatedService{.rate = 5, .tester = "b"}.Run(), "--rate"));
  EXPECT_TRUE(refused({.load = {.transport = "shm"}}, "same flags"));
  EXPECT_TRUE(refused({.steps = {{}}}, "sweep"));
}

TEST(JsonResultTest, ReadsBackAllThatItWrites) {
  LoadResult result =
      SimulatedService{.readers = 3, .frozen_from_ms = 2000, .frozen_ms = 3000}.Run();
  result.load = {"raw", 2, 3, 4, 5, 6.5, "data", "dynamic", "job", 7};
  result.measured.errors["DATA_LOSS"] = {3, 1, "torn"};
  result.measured.epochs = 8;
  result.together = absl::Seconds(2);
  result.tester_cpu_cores = 0.25;
  result.tester_limit = "busy";
  result.ended_early = "broken";
  result.broke_off = true;
  result.steps = {{9, 8.5, result.measured.waits, {"p99"}}};
  const std::string text = FormatJson(result, JudgeResult(result, {}));
  const LoadResult read = Must(ParseJsonResult(text));
  EXPECT_EQ(FormatJson(read, JudgeResult(read, {})), text);
}

TEST(JsonResultTest, SaysWhatIsWrongWithAFile) {
  const std::string text = FormatJson(SimulatedService{}.Run(), {});
  const auto with = [&text](std::string_view old, std::string_view replacement) {
    return absl::StrReplaceAll(text, {{old, replacement}});
  };
  for (const auto& [damaged, phrase] : std::vector<std::pair<std::string, std::string>>{
           {text.substr(0, 500), "not the whole"},
           {"[]", "this version's"},
           {with("\"format\": 1", "\"format\": 2"), "this version's"},
           {with("\"unanswered\"", "\"other\""), "unanswered"},
           {with("\"elements\": 600", "\"elements\": -6"), "'elements' is -6"},
           {with("\"seconds\": 6.0", "\"seconds\": null"), "'seconds' is null"},
           {with("\"raw\"", "\"raw.\""), "'transport' is 'raw.'"},
           {with("HISTF", "HIST"), "is damaged"},
           {with("\"series_interval\": 0.25", "\"series_interval\": 0"), "series"}})
    EXPECT_TRUE(Fails(ParseJsonResult(damaged), Code::kInvalidArgument, phrase));
}

}  // namespace
}  // namespace feedline
