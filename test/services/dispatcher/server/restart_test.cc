#include <atomic>
#include <filesystem>
#include <future>
#include <vector>

#include "support/temp_folder.h"
#include "support/test_cluster.h"

namespace feedline {
namespace {

struct Disk {
  std::atomic<bool> full = false;
  std::atomic<bool> stalled = false;
  std::atomic<int> commits_begun = 0;
};

class FaultyStore final : public Store {
 public:
  FaultyStore(std::unique_ptr<Store> inner, Disk& disk) : inner_(std::move(inner)), disk_(disk) {}

  absl::Status Commit(const Records& changes) override {
    ++disk_.commits_begun;
    ABSL_CHECK(Eventually([this] { return !disk_.stalled; }));
    return disk_.full ? absl::UnavailableError("the disk is full") : inner_->Commit(changes);
  }

 private:
  const std::unique_ptr<Store> inner_;
  Disk& disk_;
};

class RestartTest : public testing::Test {
 protected:
  static wire::GetSplitRequest SplitOf(const wire::TaskInfo& task) {
    wire::GetSplitRequest request;
    request.set_iteration_id(task.iteration_id());
    return request;
  }

  const TempFolder folder_;
  Disk disk_;
  const DispatcherConfig config_{.work_dir = folder_.path(), .fault_tolerant_mode = true};
  TestCluster cluster_{{}, config_, [this](auto store) {
                         return std::make_unique<FaultyStore>(std::move(store), disk_);
                       }};
};

TEST_F(RestartTest, EpochCarriesOnWithEveryElementOnce) {
  cluster_.AddWorker();
  cluster_.AddWorker();
  const auto client = cluster_.Begin({.count = 2000}, /*dynamic=*/true);
  TaskReader reader(cluster_.Poll(client).task_info(0));
  std::vector<int64_t> seen;
  for (int restart = 0; restart < 3; ++restart) {
    for (int i = 0; i < 200; ++i) seen.push_back(reader.Next());
    cluster_.RestartDispatcher(config_);
  }
  ReadEpoch(cluster_, client, seen);
  EXPECT_EQ(Sorted(seen), UpTo(2000));
}

TEST_F(RestartTest, RepliesWaitForTheirCommitAndShareOne) {
  wire::GetOrCreateJobRequest job;
  job.set_dataset_id(cluster_.Register({}));
  disk_.stalled = true;
  const int before = disk_.commits_begun;
  std::vector<std::future<absl::StatusOr<wire::GetOrCreateJobResponse>>> calls(50);
  for (auto& call : calls) call = cluster_.client().Start(methods::kGetOrCreateJob, job);
  ASSERT_TRUE(Eventually([&] { return disk_.commits_begun > before; }));
  // This is answered on the loop without the journal, so the requests before it have had their
  // turn.
  EXPECT_TRUE(Fails(cluster_.client().Call(methods::kGetDatasetDef), Code::kNotFound));
  for (auto& call : calls)
    EXPECT_EQ(call.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  disk_.stalled = false;
  for (auto& call : calls) EXPECT_TRUE(IsOk(call.get()));
  EXPECT_LT(disk_.commits_begun - before, 50);
}

TEST_F(RestartTest, FullDiskFailsRetryablyAndKeepsTheSplitThatItCouldNotSend) {
  wire::WorkerHeartbeatRequest stock_worker;
  stock_worker.set_worker_address("localhost:1");
  const wire::IterationClientId client = cluster_.Begin({.count = 2}, true);
  Must(cluster_.client().Call(methods::kWorkerHeartbeat, stock_worker));
  const wire::GetSplitRequest request = SplitOf(cluster_.Poll(client).task_info(0));
  const std::string first = Must(cluster_.client().Call(methods::kGetSplit, request)).split();
  disk_.full = true;
  for (int i = 0; i < 3; ++i)
    EXPECT_TRUE(Fails(cluster_.client().Call(methods::kGetSplit, request), Code::kUnavailable,
                      "disk is full"));
  disk_.full = false;
  Must(cluster_.client().Call(methods::kGetWorkers, {}, {.retry_for = absl::Minutes(1)}));
  cluster_.RestartDispatcher(config_);
  const auto second = Must(cluster_.client().Call(methods::kGetSplit, request));
  EXPECT_FALSE(second.end_of_splits());
  EXPECT_NE(second.split(), first);
  EXPECT_TRUE(Must(cluster_.client().Call(methods::kGetSplit, request)).end_of_splits());
}

TEST_F(RestartTest, DatasetThatDoesNotFitOnTheDiskFailsAlone) {
  disk_.full = true;
  EXPECT_TRUE(Fails(cluster_.client().Call(methods::kGetOrRegisterDataset), Code::kUnavailable));
  EXPECT_TRUE(IsOk(cluster_.client().Call(methods::kGetWorkers)));
}

TEST_F(RestartTest, StoredStateFollowsWhatIsAliveAndNotHistory) {
  wire::GetOrCreateJobRequest job;
  job.set_dataset_id(cluster_.Register({}));
  cluster_.AddWorker();
  for (int i = 0; i < 50; ++i) {
    wire::GetOrCreateIterationRequest epoch;
    epoch.set_job_id(Must(cluster_.client().Call(methods::kGetOrCreateJob, job)).job_id());
    Must(cluster_.client().Call(
        methods::kReleaseIterationClient,
        Must(cluster_.client().Call(methods::kGetOrCreateIteration, epoch))));
  }
  cluster_.dispatcher().Stop();
  Must(FolderStore::Open(config_.work_dir, [](const Records& records) {
    EXPECT_EQ(records.size(), 4) << "a header, a dataset, its graph and a worker";
    return absl::OkStatus();
  }));
}

TEST_F(RestartTest, WithoutItsStateTheDispatcherNamesTheRestartAndWorkersRejoin) {
  WorkerServer& worker = cluster_.AddWorker({.heartbeat_interval_ms = 5});
  const auto old = cluster_.Begin({}, /*dynamic=*/true);
  const wire::TaskInfo old_task = cluster_.Poll(old).task_info(0);
  cluster_.RestartDispatcher({});
  ASSERT_TRUE(Eventually(
      [&] { return cluster_.dispatcher().NumWorkers() == 1 && worker.NumTasks() == 0; }));
  EXPECT_NE(cluster_.Poll(cluster_.Begin({})).task_info(0).task_id(), old_task.task_id());
  EXPECT_TRUE(Fails(cluster_.client().Call(methods::kReleaseIterationClient, old), Code::kNotFound,
                    "dispatcher restarted"));
  EXPECT_TRUE(Fails(TaskReader(old_task).StartRead().get(), Code::kUnavailable));
}

}  // namespace
}  // namespace feedline
