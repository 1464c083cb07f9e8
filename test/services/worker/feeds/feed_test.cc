#include <deque>
#include <future>
#include <string>
#include <vector>

#include "support/gated_engine.h"
#include "support/test_cluster.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using PendingRead = std::future<absl::StatusOr<wire::GetElementResponse>>;

class FeedTest : public testing::Test {
 protected:
  wire::TaskInfo Begin(const SyntheticDataset& dataset, const wire::GetOrCreateJobRequest& job) {
    client_ = cluster_.Begin(dataset, false, job);
    return cluster_.Poll(client_).task_info(0);
  }

  FakeClock clock_;
  const std::shared_ptr<GatedEngine> engine_ = std::make_shared<GatedEngine>();
  TestCluster cluster_{{engine_, &clock_}};
  wire::IterationClientId client_;
};

class RoundRobinTest : public FeedTest {
 protected:
  void BeginRounds(const SyntheticDataset& dataset = {}, const WorkerConfig& config = {},
                   int consumers = 2) {
    worker_ = &cluster_.AddWorker(config);
    wire::GetOrCreateJobRequest job;
    job.set_num_consumers(consumers);
    task_ = Begin(dataset, job);
    reader_ = std::make_unique<TaskReader>(task_);
  }

  PendingRead Ask(int64_t consumer, int64_t round, bool skipped_previous = false) {
    reader_->request().set_consumer_index(consumer);
    reader_->request().set_round_index(round);
    reader_->request().set_allow_skip(true);
    reader_->request().set_skipped_previous_round(skipped_previous);
    return reader_->StartRead();
  }

  static int64_t Number(PendingRead read) { return TaskReader::NumberIn(read.get()); }

  std::vector<int64_t> Round(int64_t round) {
    PendingRead second = Ask(1, round);
    const int64_t first = Number(Ask(0, round));
    return {first, Number(std::move(second))};
  }

  auto AskToRemove(int64_t consumer, int64_t round) {
    wire::MaybeRemoveTaskRequest request;
    request.set_task_id(task_.task_id());
    request.set_consumer_index(consumer);
    request.set_round(round);
    return cluster_.client().Start(methods::kMaybeRemoveTask, request);
  }

  WorkerServer* worker_ = nullptr;
  wire::TaskInfo task_;
  std::unique_ptr<TaskReader> reader_;
};

TEST_F(RoundRobinTest, RoundsMayHaveGapsAndOnlyTheCurrentOneRepeats) {
  BeginRounds();
  EXPECT_THAT(Round(5), ElementsAre(0, 1));
  EXPECT_THAT(Round(9), ElementsAre(2, 3));
  EXPECT_EQ(Number(Ask(1, 9)), 3);
  EXPECT_TRUE(
      Fails(Ask(0, 5).get(), Code::kFailedPrecondition, "current round has already reached 9"));
  EXPECT_TRUE(Fails(Ask(2, 10).get(), Code::kFailedPrecondition, "from 0 to 1"));
  EXPECT_TRUE(Fails(Ask(0, -1).get(), Code::kFailedPrecondition));
}

TEST_F(RoundRobinTest, SlowRoundIsSkippedByAllAndConsumesNothing) {
  BeginRounds(GatedEngine::kGatedEndless);
  PendingRead first = Ask(0, 0);
  EXPECT_TRUE(Must(AdvanceUntilReady(clock_, absl::Milliseconds(10), Ask(1, 0))).skip_task());
  EXPECT_EQ(Number(std::move(first)), TaskReader::kSkip);
  engine_->gate.count_down();
  EXPECT_EQ(Number(Ask(0, 0)), TaskReader::kSkip);
  EXPECT_THAT(Round(1), ElementsAre(0, 1));
}

TEST_F(RoundRobinTest, AfterARestartLaggardsGetAnElementIfTheOthersDid) {
  BeginRounds();
  PendingRead ahead = Ask(0, 8);
  EXPECT_EQ(Number(Ask(1, 7)), 1);
  EXPECT_EQ(Number(Ask(1, 8)), 3);
  EXPECT_EQ(Number(std::move(ahead)), 2);
}

TEST_F(RoundRobinTest, AfterARestartLaggardsSkipIfTheOthersDid) {
  BeginRounds();
  PendingRead ahead = Ask(0, 8, /*skipped_previous=*/true);
  EXPECT_EQ(Number(Ask(1, 7)), TaskReader::kSkip);
  EXPECT_EQ(Number(Ask(1, 8)), 1);
  EXPECT_EQ(Number(std::move(ahead)), 0);
}

TEST_F(RoundRobinTest, RoundLargerThanTheMemoryLimitStillOpens) {
  BeginRounds({.element_bytes = 100'000}, {.memory_limit = 1000});
  EXPECT_THAT(Round(0), ElementsAre(0, 1));
  EXPECT_THAT(Round(1), ElementsAre(2, 3));
}

TEST_F(RoundRobinTest, RoundThatWouldExhaustTheWorkerIsRefused) {
  BeginRounds({.element_bytes = 20'000'000, .compressibility = 1}, {.memory_limit = 1000}, 100);
  EXPECT_TRUE(Fails(Ask(0, 0).get(), Code::kResourceExhausted, "memory_limit"));
  EXPECT_TRUE(Fails(Ask(1, 0).get(), Code::kResourceExhausted, "memory_limit"));
}

TEST_F(RoundRobinTest, FailedBuildIsTriedAgain) {
  BeginRounds();
  engine_->failures = 1;
  EXPECT_TRUE(Fails(Ask(0, 0).get(), Code::kUnavailable));
  EXPECT_THAT(Round(0), ElementsAre(0, 1));
}

TEST_F(RoundRobinTest, FiniteDatasetIsRefusedForEveryConsumer) {
  BeginRounds({.count = 100});
  EXPECT_TRUE(Fails(Ask(0, 0).get(), Code::kFailedPrecondition, "infinite cardinality"));
  EXPECT_TRUE(Fails(Ask(1, 0).get(), Code::kFailedPrecondition, "infinite cardinality"));
}

TEST_F(RoundRobinTest, StopFailsAConsumerThatWaitsForData) {
  BeginRounds(GatedEngine::kGatedEndless);
  PendingRead waiting = Ask(0, 0);
  ASSERT_TRUE(engine_->AwaitArrival());
  worker_->Stop();
  EXPECT_TRUE(Fails(waiting.get(), Code::kCancelled, "shutting down"));
  engine_->gate.count_down();
}

TEST_F(RoundRobinTest, TaskIsRemovedWhenAllConsumersAskInOneRound) {
  BeginRounds();
  auto first = AskToRemove(0, 4);
  EXPECT_TRUE(Must(AskToRemove(1, 4).get()).removed());
  EXPECT_TRUE(Must(first.get()).removed());
  EXPECT_TRUE(Must(AskToRemove(0, 4).get()).removed());
  EXPECT_EQ(cluster_.Poll(client_).task_info_size(), 0);
}

TEST_F(RoundRobinTest, TaskStaysIfConsumersDisagreeOrOneNeverAsks) {
  BeginRounds();
  auto first = AskToRemove(0, 4);
  EXPECT_FALSE(Must(AskToRemove(1, 5).get()).removed());
  EXPECT_FALSE(Must(first.get()).removed());
  EXPECT_FALSE(Must(AdvanceUntilReady(clock_, absl::Seconds(1), AskToRemove(0, 4))).removed());
  EXPECT_TRUE(Fails(AskToRemove(2, 4).get(), Code::kFailedPrecondition, "consumer_index 2"));
  EXPECT_EQ(cluster_.Poll(client_).task_info_size(), 1);
}

class CacheTest : public FeedTest {
 protected:
  static constexpr SyntheticDataset kTenKilobytes{.element_bytes = 10'000};

  TaskReader& BeginCached(const SyntheticDataset& dataset) {
    wire::GetOrCreateJobRequest job;
    job.set_use_cross_trainer_cache(true);
    return readers_.emplace_back(Begin(dataset, job));
  }

  static TaskReader& As(const std::string& trainer, TaskReader& reader) {
    reader.request().set_trainer_id(trainer);
    return reader;
  }

  static void ReadHundred(TaskReader& reader) {
    for (int i = 0; i < 100; ++i) ASSERT_EQ(As("fast", reader).Next(), i);
  }

  std::deque<TaskReader> readers_;
};

TEST_F(CacheTest, WaitingTrainersShareOneElement) {
  cluster_.AddWorker();
  TaskReader& reader = BeginCached(GatedEngine::kGatedEndless);
  PendingRead first = As("a", reader).StartRead();
  PendingRead second = As("b", reader).StartRead();
  ASSERT_TRUE(engine_->AwaitArrival());
  engine_->gate.count_down();
  EXPECT_EQ(TaskReader::NumberIn(first.get()), 0);
  EXPECT_EQ(TaskReader::NumberIn(second.get()), 0);
  EXPECT_TRUE(
      Fails(As("", reader).StartRead().get(), Code::kInvalidArgument, "non-empty trainer ID"));
}

TEST_F(CacheTest, OutrunTrainerGoesOnFromTheOldestElementKept) {
  cluster_.AddWorker({.cross_trainer_cache_size_bytes = 55'000});
  TaskReader& reader = BeginCached(kTenKilobytes);
  EXPECT_EQ(As("slow", reader).Next(), 0);
  ReadHundred(reader);
  EXPECT_EQ(As("slow", reader).Next(), 95);
  EXPECT_EQ(As("slow", reader).Next(), 96);
}

TEST_F(CacheTest, CachesShareAThirdOfTheMemoryLimitEqually) {
  cluster_.AddWorker({.memory_limit = 3 * 220'000});
  TaskReader& first = BeginCached(kTenKilobytes);
  ReadHundred(first);
  EXPECT_EQ(As("early", first).Next(), 80);
  TaskReader& second = BeginCached(kTenKilobytes);
  ReadHundred(second);
  EXPECT_EQ(As("late", first).Next(), 90);
  EXPECT_EQ(As("late", second).Next(), 90);
}

}  // namespace
}  // namespace feedline
