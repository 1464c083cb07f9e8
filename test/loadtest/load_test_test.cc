#include "loadtest/load_test.h"

#include "loadtest/cpu_meter.h"
#include "loadtest/readers/task_share.h"
#include "support/test_cluster.h"

namespace feedline {
namespace {

using testing::HasSubstr;

TEST(TesterLimitTest, BlamesTheTesterOnlyWhenItRanOutOfCpu) {
  EXPECT_EQ(TesterLimit({.own = 0.5, .busiest_reader_thread = 0.5, .idle = 6, .cores = 8}), "");
  EXPECT_EQ(TesterLimit({.own = 0.3, .busiest_reader_thread = 0.3, .idle = 0, .cores = 2}), "");
  EXPECT_THAT(TesterLimit({.own = 1, .busiest_reader_thread = 0.97, .idle = 6, .cores = 8}),
              HasSubstr("--threads"));
  EXPECT_THAT(TesterLimit({.own = 1, .busiest_reader_thread = 0.5, .idle = 0, .cores = 2}),
              HasSubstr("machine of its own"));
  EXPECT_THAT(TesterLimit({}, absl::Seconds(3)), HasSubstr("stood still for 3.0 s"));
}

TEST(ShareOfTasksTest, EveryTaskIsReadAndNoReaderIdles) {
  const auto none = [](size_t /*task*/) { return false; };
  EXPECT_THAT(ShareOfTasks(4, 16, 3, none), testing::ElementsAre(1));
  EXPECT_THAT(ShareOfTasks(1, 2, 5, none), testing::ElementsAre(1, 3));
  EXPECT_THAT(ShareOfTasks(1, 2, 5, [](size_t task) { return task > 0; }), testing::ElementsAre(0));
  EXPECT_THAT(ShareOfTasks(1, 2, 5, [](size_t /*task*/) { return true; }), testing::IsEmpty());
}

// The synthetic engine, but DATA_LOSS takes the place of every tenth element.
class LossyEngine final : public Engine {
 public:
  absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) override {
    return std::make_unique<Lossy>(Must(SyntheticEngine().Build(std::move(spec))));
  }

 private:
  class Lossy final : public Pipeline {
   public:
    explicit Lossy(std::unique_ptr<Pipeline> inner) : inner_(std::move(inner)) {}

    absl::StatusOr<std::optional<Element>> Next() override {
      absl::StatusOr<std::optional<Element>> next = inner_->Next();
      if (++made_ % 10 == 0) return absl::DataLossError("a torn record");
      return next;
    }

   private:
    const std::unique_ptr<Pipeline> inner_;
    int made_ = 0;
  };
};

class WholeLoadTest : public testing::TestWithParam<const char*> {
 protected:
  static absl::StatusOr<LoadResult> Run(TestCluster& cluster, LoadTestOptions options) {
    options.dispatcher_address = cluster.dispatcher().BoundAddress();
    options.transport = GetParam();
    options.synthetic = true;
    return RunLoadTest(options, {}, [](std::string_view /*line*/) {});
  }
};
INSTANTIATE_TEST_SUITE_P(Transports, WholeLoadTest,
                         testing::Values("raw", "raw_stream", "unary", "stream"));

TEST_P(WholeLoadTest, CountsEveryElementOfEveryEpochOnce) {
  TestCluster cluster;
  for (int i = 0; i < 3; ++i) cluster.AddWorker();
  for (const double rate : {0, 5000}) {
    for (const ShardingPolicy sharding : {ShardingPolicy::kOff, ShardingPolicy::kDynamic}) {
      const LoadResult result = Must(Run(cluster, {.readers = 5,
                                                   .connections = 2,
                                                   .threads = 2,
                                                   .rate = rate,
                                                   .epochs = 3,
                                                   .sharding = sharding,
                                                   .elements = 40,
                                                   .element_size = 300'000}));
      const Measurement& measured = result.measured;
      EXPECT_EQ(measured.elements, 3 * 40 * (sharding == ShardingPolicy::kOff ? 3 : 1));
      EXPECT_EQ(measured.epochs, 3);
      EXPECT_EQ(measured.unanswered, 0);
      EXPECT_EQ(measured.final_errors(), 0);
      EXPECT_EQ(measured.bytes / measured.elements / 100, 3000);
    }
  }
}

TEST_P(WholeLoadTest, CountsAPipelinesErrorsByCodeAndReadsOn) {
  TestCluster cluster({.engine = std::make_shared<LossyEngine>()});
  cluster.AddWorker();
  const LoadResult result = Must(Run(cluster, {.readers = 3, .epochs = 2, .elements = 55}));
  EXPECT_EQ(result.measured.elements, 100);
  EXPECT_THAT(result.measured.errors.at("DATA_LOSS"),
              testing::FieldsAre(10, 0, HasSubstr("a torn record")));
}

TEST_P(WholeLoadTest, JobThatGivesNothingIsAnErrorAndNoResult) {
  TestCluster cluster;
  cluster.AddWorker();
  EXPECT_TRUE(Fails(Run(cluster, {.readers = 1, .dataset_id = cluster.Register({.count = 0})}),
                    Code::kFailedPrecondition, "no elements"));
  EXPECT_TRUE(Fails(Run(cluster, {.epochs = 1, .dataset_id = cluster.Register({})}),
                    Code::kInvalidArgument, "endless"));
}

}  // namespace
}  // namespace feedline
