#include "loadtest/load_test.h"

#include "loadtest/reader_fleet.h"
#include "support/test_cluster.h"

namespace feedline {
namespace {

using testing::HasSubstr;

TEST(LatencyHistogramTest, QuantilesAreWithinOnePercent) {
  LatencyHistogram odd;
  LatencyHistogram all;
  EXPECT_EQ(all.Quantile(0.5), absl::ZeroDuration());
  for (int i = 1; i <= 1000; ++i) (i % 2 == 1 ? odd : all).Add(absl::Milliseconds(i));
  all.Merge(odd);
  EXPECT_NEAR(absl::ToDoubleMilliseconds(all.Quantile(0.5)), 500, 5);
  EXPECT_NEAR(absl::ToDoubleMilliseconds(all.Quantile(0.99)), 990, 9.9);
  EXPECT_EQ(all.Quantile(1), absl::Seconds(1));
}

TEST(TesterLimitTest, BlamesTheTesterOnlyWhenItRanOutOfCpu) {
  EXPECT_EQ(TesterLimit({.own = 0.5, .busiest_reader_thread = 0.5, .idle = 6, .cores = 8}), "");
  EXPECT_EQ(TesterLimit({.own = 0.3, .busiest_reader_thread = 0.3, .idle = 0, .cores = 2}), "");
  EXPECT_THAT(TesterLimit({.own = 1, .busiest_reader_thread = 0.97, .idle = 6, .cores = 8}),
              HasSubstr("--threads"));
  EXPECT_THAT(TesterLimit({.own = 1, .busiest_reader_thread = 0.5, .idle = 0, .cores = 2}),
              HasSubstr("machine of its own"));
}

TEST(JainsIndexTest, FallsFromOneToOneInN) {
  EXPECT_DOUBLE_EQ(JainsIndex({7, 7, 7, 7}), 1);
  EXPECT_DOUBLE_EQ(JainsIndex({1, 3}), 0.8);
  EXPECT_DOUBLE_EQ(JainsIndex({0, 0, 9, 0}), 0.25);
}

class ReaderFleetTest : public testing::Test {
 protected:
  ReadTarget Target(const SyntheticDataset& dataset) {
    return {Must(HostPort::Parse(worker_.BoundAddress())),
            cluster_.Poll(cluster_.Begin(dataset)).task_info(0).task_id()};
  }

  [[nodiscard]] bool Watch(ReaderFleet& fleet, absl::FunctionRef<bool()> condition) {
    return Eventually([&] {
      total_.Merge(fleet.TakeTally());
      return condition();
    });
  }

  TestCluster cluster_;
  WorkerServer& worker_ = cluster_.AddWorker();
  ReadTally total_;
};

class LeanReaderTest : public ReaderFleetTest, public testing::WithParamInterface<bool> {
 protected:
  static bool streams() { return GetParam(); }
};
INSTANTIATE_TEST_SUITE_P(Streams, LeanReaderTest, testing::Bool());

TEST_P(LeanReaderTest, CountsEveryElementAndByteOnce) {
  ReaderFleet fleet({Target({.element_bytes = 300'000, .count = 400})}, 250, 3, 2, streams());
  ASSERT_TRUE(Watch(fleet, [this] { return total_.readers_ended == 250; }));
  EXPECT_EQ(total_.elements, 400);
  EXPECT_THAT(total_.wire_bytes / 400, testing::AllOf(testing::Gt(300'000), testing::Lt(300'100)));
  EXPECT_TRUE(IsOk(total_.fatal));
}

TEST_P(LeanReaderTest, ReportsAFinalErrorWithItsWords) {
  ReaderFleet fleet({Target({.compressibility = 2})}, 1, 1, 1, streams());
  ASSERT_TRUE(Watch(fleet, [this] { return !total_.fatal.ok(); }));
  EXPECT_TRUE(Fails(total_.fatal, Code::kInvalidArgument, "compressibility from 0 to 1"));
}

TEST_P(LeanReaderTest, KeepsRetryingAWorkerThatWentAway) {
  ReaderFleet fleet({Target({})}, 8, 2, 1, streams());
  ASSERT_TRUE(Watch(fleet, [this] { return total_.elements > 0; }));
  worker_.Stop();
  EXPECT_TRUE(
      Watch(fleet, [this] { return absl::StrContains(total_.last_retried.message(), "refused"); }));
  EXPECT_EQ(total_.readers_ended, 0);
}

TEST_F(ReaderFleetTest, FiniteDatasetIsNotPassedOffAsAMeasurement) {
  const LoadTestOptions options{.dispatcher_address = cluster_.dispatcher().BoundAddress(),
                                .warmup = absl::Hours(1),
                                .dataset_id = cluster_.Register({.count = 5})};
  EXPECT_TRUE(Fails(RunLoadTest(options, {}, [](std::string_view) {}), Code::kAborted,
                    "the dataset ran out"));
}

}  // namespace
}  // namespace feedline
