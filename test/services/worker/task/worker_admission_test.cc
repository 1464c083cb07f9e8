#include "support/watched_cluster.h"

namespace feedline {
namespace {

constexpr SyntheticDataset kEndless{.element_bytes = 1};

class WorkerAdmissionTest : public WatchedClusterTest {
 protected:
  // There is room for one cache, or for twenty pipelines.
  static WorkerConfig SmallWorker() {
    return {.cross_trainer_cache_size_bytes = 20 << 20, .memory_limit = 90 << 20, .num_cpus = 1};
  }

  wire::IterationClientId BeginCached(const std::string& name) {
    wire::GetOrCreateJobRequest job;
    job.set_use_cross_trainer_cache(true);
    job.set_job_name(name);
    return cluster_.Begin(kEndless, false, job);
  }

  // Takes all of the first worker's CPU.
  void Fill() {
    for (int i = 0; i < 20; ++i) {
      clients_.push_back(cluster_.Begin(kEndless));
      holders_.emplace_back(cluster_.Poll(clients_.back()).task_info(0)).Next();
    }
  }

  // Lets time pass while those tasks are read.
  void KeepBusyUntil(absl::FunctionRef<bool()> condition) {
    EXPECT_TRUE(Eventually([&] {
      for (TaskReader& holder : holders_) holder.Next();
      clock_.Advance(absl::Milliseconds(400));
      return condition();
    }));
  }

  template <typename T>
  static bool IsReady(const std::future<T>& future) {
    return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  std::vector<wire::IterationClientId> clients_;
  std::deque<TaskReader> holders_;
};

TEST_F(WorkerAdmissionTest, TaskWaitsVisiblyAndStartsWhenAnotherJobEnds) {
  cluster_.AddWorker(SmallWorker());
  Fill();
  TaskReader late = FirstTaskOf(cluster_.Begin(kEndless));
  auto read = late.StartRead();
  const absl::Time later = clock_.Now() + absl::Seconds(6);
  wire::ClusterStatus status;
  wire::JobStatus job;
  KeepBusyUntil([&] {
    ShowTrainersAreAlive();
    status = Status();
    job = *std::ranges::max_element(status.jobs(), {}, &wire::JobStatus::id);
    return clock_.Now() > later && job.verdict().kind() == wire::Verdict::WAITING_FOR_ADMISSION;
  });
  EXPECT_FALSE(IsReady(read));
  EXPECT_EQ(status.workers(0).load().tasks_waiting(), 1);
  EXPECT_EQ(status.workers(0).load().cpu_cores().reserved(), 1);
  EXPECT_THAT(job.verdict().remedy(),
              testing::HasSubstr("needs 0.05 cores of CPU, but the worker has 1 cores"));

  holders_.pop_back();
  Must(cluster_.client().Call(methods::kReleaseIterationClient, clients_.back()));
  KeepBusyUntil([&] { return IsReady(read); });
  EXPECT_EQ(TaskReader::NumberIn(read.get()), 0);
}

TEST_F(WorkerAdmissionTest, JobsThatOneTrainerZipsDoNotDeadlock) {
  cluster_.AddWorker(SmallWorker());
  TaskReader left = FirstTaskOf(BeginCached("left"));
  TaskReader right = FirstTaskOf(BeginCached("right"));
  for (TaskReader* reader : {&left, &right}) reader->request().set_trainer_id("only");
  EXPECT_EQ(left.Next(), 0);
  const absl::Time began = clock_.Now();
  EXPECT_EQ(
      TaskReader::NumberIn(AdvanceUntilReady(clock_, absl::Milliseconds(10), right.StartRead())),
      0);
  EXPECT_GE(clock_.Now() - began, absl::Seconds(1));
  EXPECT_EQ(left.Next(), 1);
  EXPECT_EQ(right.Next(), 1);
}

TEST_F(WorkerAdmissionTest, WaitingTaskDoesNotKeepADynamicEpochFromEnding) {
  const int full_port = cluster_.AddWorker(SmallWorker()).BoundPort();
  Fill();
  cluster_.AddWorker();
  const wire::IterationClientId client = cluster_.Begin({.element_bytes = 1, .count = 10}, true);
  const wire::ClientHeartbeatResponse tasks = cluster_.Poll(client);
  const int full =
      tasks.task_info(0).worker_address() == absl::StrCat("localhost:", full_port) ? 0 : 1;
  TaskReader waiting(tasks.task_info(full));
  auto read = waiting.StartRead();
  EXPECT_EQ(TaskReader(tasks.task_info(1 - full)).Rest(), UpTo(10));
  KeepBusyUntil([&] { return IsReady(read); });
  EXPECT_EQ(TaskReader::NumberIn(read.get()), TaskReader::kEnd);
}

TEST_F(WorkerAdmissionTest, AtTheDefaultsManyTasksAndCachesStartAtOnce) {
  cluster_.AddWorker();
  for (int i = 0; i < 60; ++i) {
    TaskReader reader = FirstTaskOf(BeginCached(absl::StrCat(i)));
    reader.request().set_trainer_id("only");
    ASSERT_EQ(reader.Next(), 0);
  }
}

}  // namespace
}  // namespace feedline
