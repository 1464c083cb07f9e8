#include <future>
#include <optional>
#include <vector>

#include "support/test_cluster.h"

namespace feedline {
namespace {

class DrainTest : public testing::Test {
 protected:
  static std::future<void> StartDrain(WorkerServer& worker) {
    return std::async(std::launch::async, [&worker] { worker.Drain(); });
  }

  // Returns once the worker's own list shows that it has begun.
  std::future<void> BeginDrain() {
    std::future<void> drained = StartDrain(worker_);
    TestClient client(worker_.BoundAddress());
    EXPECT_TRUE(Eventually([&] {
      return client.Call(methods::kGetWorkerTasks)
          .value_or(wire::GetWorkerTasksResponse())
          .tasks()
          .empty();
    }));
    return drained;
  }

  wire::IterationClientId BeginAndRead(const SyntheticDataset& dataset, bool dynamic, int count) {
    const wire::IterationClientId client = cluster_.Begin(dataset, dynamic);
    TaskReader& reader = first_reader_.emplace(cluster_.Poll(client).task_info(0));
    for (int i = 0; i < count; ++i) seen_.push_back(reader.Next());
    return client;
  }

  TestCluster cluster_;
  WorkerServer& worker_ = cluster_.AddWorker({.drain_timeout_ms = 600'000});
  // Its connection stays open, since a task of units would otherwise send its last element again.
  std::optional<TaskReader> first_reader_;
  std::vector<int64_t> seen_;
};

TEST_F(DrainTest, DynamicEpochLosesAndRepeatsNothing) {
  // Large enough that the queue cannot swallow the dataset.
  const auto client =
      BeginAndRead({.element_bytes = 100'000, .count = 1500}, /*dynamic=*/true, 300);
  std::future<void> drained = BeginDrain();
  auto reading = std::async(std::launch::async, [&] { ReadEpoch(cluster_, client, seen_); });
  drained.get();
  EXPECT_EQ(cluster_.dispatcher().NumWorkers(), 0);
  cluster_.AddWorker();
  reading.get();
  EXPECT_EQ(Sorted(seen_), UpTo(1500));
}

TEST_F(DrainTest, FiniteUnshardedTaskIsServedToItsEnd) {
  const auto client = BeginAndRead({.count = 300}, /*dynamic=*/false, 1);
  std::future<void> drained = BeginDrain();
  ReadEpoch(cluster_, client, seen_);
  drained.get();
  EXPECT_EQ(seen_, UpTo(300));
}

TEST_F(DrainTest, EndlessTaskServesItsQueueAndNeverFakesAnEnd) {
  const auto client = BeginAndRead({}, /*dynamic=*/false, 1);
  TaskReader reader(cluster_.Poll(client).task_info(0));
  std::future<void> drained = BeginDrain();
  auto result = reader.StartRead().get();
  for (; result.ok(); result = reader.StartRead().get()) ASSERT_FALSE(result->end_of_sequence());
  EXPECT_TRUE(IsRetryable(result.status()));
  drained.get();
  EXPECT_FALSE(cluster_.Poll(client).iteration_finished());
  EXPECT_EQ(cluster_.Poll(client).task_info_size(), 0);
}

TEST_F(DrainTest, PausedTrainerHoldsItUpOnlyUntilStopOrTheTimeout) {
  const auto client = BeginAndRead({}, /*dynamic=*/true, 1);
  WorkerServer& hasty = cluster_.AddWorker({.drain_timeout_ms = 1});
  TaskReader(cluster_.Poll(client).task_info(1)).Next();
  hasty.Drain();
  EXPECT_EQ(cluster_.dispatcher().NumWorkers(), 1);
  std::future<void> drained = BeginDrain();
  worker_.Stop();
  drained.get();
  EXPECT_TRUE(IsOk(worker_.Join()));
}

TEST(SuddenStopTest, SilentWorkerIsProbedAndTheEpochEndsWithoutIt) {
  FakeClock clock;
  TestCluster cluster({.clock = &clock});
  WorkerServer& victim = cluster.AddWorker();
  const auto client = cluster.Begin({.count = 3});
  victim.Stop();
  cluster.AddWorker();
  EXPECT_EQ(TaskReader(cluster.Poll(client).task_info(1)).Rest(), UpTo(3));
  ASSERT_TRUE(Eventually([&] {
    clock.Advance(absl::Milliseconds(100));
    Must(cluster.client().Call(methods::kGetWorkers));
    return cluster.dispatcher().NumWorkers() == 1;
  }));
  EXPECT_TRUE(Eventually([&] {
    clock.Advance(absl::Seconds(3));
    return cluster.Poll(client).iteration_finished();
  }));
}

TEST(IdleExitTest, DispatcherAndWorkersStopAfterTheLastTrainer) {
  TestCluster cluster({}, {.exit_when_idle_ms = 1000});
  WorkerServer& worker = cluster.AddWorker();
  Must(cluster.client().Call(methods::kReleaseIterationClient, cluster.Begin({})));
  EXPECT_TRUE(IsOk(worker.Join()));
  EXPECT_TRUE(IsOk(cluster.dispatcher().Join()));
}

}  // namespace
}  // namespace feedline
