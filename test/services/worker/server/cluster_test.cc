#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "services/worker/task/task.h"
#include "support/echo_server.h"
#include "support/gated_engine.h"
#include "support/test_cluster.h"

namespace feedline {
namespace {

using testing::ElementsAre;

class ClusterTest : public testing::Test {
 protected:
  wire::TaskInfo FirstTask(const SyntheticDataset& dataset, bool dynamic = false) {
    return cluster_.Poll(cluster_.Begin(dataset, dynamic)).task_info(0);
  }

  FakeClock clock_;
  const std::shared_ptr<GatedEngine> engine_ = std::make_shared<GatedEngine>();
  TestCluster cluster_{{engine_, &clock_}, {.loops = 3}};
  WorkerServer& worker_ = cluster_.AddWorker({.loops = 2});
};

TEST_F(ClusterTest, WorkersHoldTheirTasksWhenTheEpochBegins) {
  WorkerServer& second = cluster_.AddWorker();
  EXPECT_EQ(cluster_.dispatcher().NumWorkers(), 2);
  const wire::TaskInfo task = FirstTask({});
  EXPECT_EQ(worker_.NumTasks(), 1);
  EXPECT_EQ(second.NumTasks(), 1);
  const auto listed = Must(TestClient(task.worker_address()).Call(methods::kGetWorkerTasks));
  EXPECT_EQ(listed.tasks(0).task_id(), task.task_id());
}

TEST_F(ClusterTest, EpochEndsOnlyOnceAReaderHasSeenTheEnd) {
  const auto client = cluster_.Begin({.count = 2});
  TaskReader reader(cluster_.Poll(client).task_info(0));
  EXPECT_EQ(reader.Next(), 0);
  EXPECT_EQ(reader.Next(), 1);
  EXPECT_FALSE(cluster_.Poll(client).iteration_finished());
  EXPECT_EQ(reader.Next(), TaskReader::kEnd);
  EXPECT_TRUE(Eventually([&] { return cluster_.Poll(client).iteration_finished(); }));

  clock_.Advance(absl::Seconds(30));
  EXPECT_TRUE(Eventually([this] { return worker_.NumTasks() == 0; }));
  EXPECT_EQ(reader.Next(), TaskReader::kEnd);
}

TEST_F(ClusterTest, TaskThatWasCutShortNeverPassesForOneThatEnded) {
  const auto client = cluster_.Begin({});
  TaskReader reader(cluster_.Poll(client).task_info(0));
  EXPECT_EQ(reader.Next(), 0);
  Must(cluster_.client().Call(methods::kReleaseIterationClient, client));
  clock_.Advance(absl::Seconds(30));
  ASSERT_TRUE(Eventually([this] { return worker_.NumTasks() == 0; }));
  EXPECT_TRUE(Fails(reader.StartRead().get(), Code::kUnavailable));
}

TEST_F(ClusterTest, HeartbeatNearTheEndIsAnsweredByTheEndOrAfterAWhile) {
  const auto client = cluster_.Begin({.count = 1});
  const wire::TaskInfo task = cluster_.Poll(client).task_info(0);
  wire::ClientHeartbeatRequest heartbeat;
  heartbeat.set_iteration_client_id(client.iteration_client_id());
  wire::ForecastEndRequest forecast;
  forecast.set_iteration_id(task.iteration_id());

  Must(cluster_.client().Call(methods::kForecastEnd, forecast));
  const auto in_vain =
      AdvanceUntilReady(clock_, absl::Milliseconds(10),
                        cluster_.client().Start(methods::kClientHeartbeat, heartbeat));
  EXPECT_FALSE(Must(in_vain).iteration_finished());

  Must(cluster_.client().Call(methods::kForecastEnd, forecast));
  auto held = cluster_.client().Start(methods::kClientHeartbeat, heartbeat);
  EXPECT_THAT(TaskReader(task).Rest(), ElementsAre(0));
  EXPECT_TRUE(Must(held.get()).iteration_finished());
}

TEST_F(ClusterTest, StuckPipelineIsDeletedWhileHeartbeatsGoOn) {
  const auto client = cluster_.Begin(GatedEngine::kGated);
  TaskReader stuck(cluster_.Poll(client).task_info(0));
  auto parked = stuck.StartRead();
  ASSERT_TRUE(engine_->AwaitArrival());
  Must(cluster_.client().Call(methods::kReleaseIterationClient, client));
  EXPECT_TRUE(Fails(AdvanceUntilReady(clock_, absl::Seconds(30), std::move(parked)),
                    Code::kCancelled, "deleted"));
  engine_->gate.count_down();
}

TEST_F(ClusterTest, BadTaskDefinitionFailsOnlyItsReaders) {
  wire::TaskInfo task = FirstTask({});
  wire::ProcessTaskRequest push;
  push.mutable_task()->set_worker_address(task.worker_address());
  push.mutable_task()->mutable_processing_mode_def()->set_sharding_policy(
      wire::ProcessingModeDef::DATA);
  Must(TestClient(task.worker_address()).Call(methods::kProcessTask, push));
  EXPECT_EQ(TaskReader(task).Next(), 0);
  task.set_task_id(0);
  EXPECT_TRUE(
      Fails(TaskReader(task).StartRead().get(), Code::kInvalidArgument, "num_workers is 0"));
}

TEST_F(ClusterTest, WorkerThatJoinsMidEpochSharesTheRemainingSplits) {
  const auto client = cluster_.Begin({.count = 500}, /*dynamic=*/true);
  TaskReader first(cluster_.Poll(client).task_info(0));
  std::vector<int64_t> seen = {first.Next()};
  cluster_.AddWorker();
  TaskReader second(cluster_.Poll(client).task_info(1));
  seen.push_back(second.Next());
  auto rest_of_second = std::async(std::launch::async, [&second] { return second.Rest(); });
  std::ranges::copy(first.Rest(), std::back_inserter(seen));
  std::ranges::copy(rest_of_second.get(), std::back_inserter(seen));

  EXPECT_EQ(Sorted(seen), UpTo(500));
}

// Serves the task itself, since only the call's token shows when a cancellation has arrived.
TEST_F(ClusterTest, ReadCancelledWhileParkedConsumesNoElement) {
  const auto runtime = std::make_shared<WorkerRuntime>(WorkerRuntime::Options{
      .engine = engine_,
      .dispatcher_address = Must(HostPort::Parse(cluster_.dispatcher().BoundAddress()))});
  wire::TaskDef definition;
  definition.set_dataset_id(cluster_.Register(GatedEngine::kGated));
  const auto task = Task::Create(runtime, definition);
  std::promise<std::stop_token> first_call;
  std::once_flag once;
  EchoServer server;
  server.service().Handle(methods::kGetElement, [&](const auto& request, auto call) {
    std::call_once(once, [&] { first_call.set_value(call.cancellation()); });
    task->GetElement(request, std::move(call));
  });
  ASSERT_TRUE(IsOk(server.Start()));
  wire::TaskInfo info;
  info.add_transfer_servers()->set_address(server.BoundAddress());
  TaskReader reader(info);

  const std::stop_source cancel;
  auto abandoned = reader.StartRead(cancel.get_token());
  ASSERT_TRUE(engine_->AwaitArrival());
  cancel.request_stop();
  const std::stop_token noticed = first_call.get_future().get();
  ASSERT_TRUE(Eventually([&noticed] { return noticed.stop_requested(); }));
  engine_->gate.count_down();
  EXPECT_TRUE(Fails(abandoned.get(), Code::kCancelled));
  EXPECT_THAT(reader.Rest(), ElementsAre(0, 1, 2));
  runtime->pool.Stop(absl::InfiniteDuration());
  runtime->client.Close();
}

TEST_F(ClusterTest, ReadThatAllowsASkipGetsOneAfterAShortWait) {
  TaskReader reader(FirstTask(GatedEngine::kGated));
  reader.request().set_allow_skip(true);
  EXPECT_TRUE(
      Must(AdvanceUntilReady(clock_, absl::Milliseconds(1), reader.StartRead())).skip_task());
  engine_->gate.count_down();
  reader.request().set_allow_skip(false);
  EXPECT_THAT(reader.Rest(), ElementsAre(0, 1, 2));
}

TEST_F(ClusterTest, StuckPipelineHoldsUpNeitherOtherJobsNorStop) {
  TaskReader stuck(FirstTask(GatedEngine::kGated));
  auto parked = stuck.StartRead();
  ASSERT_TRUE(engine_->AwaitArrival());
  EXPECT_THAT(TaskReader(FirstTask({.count = 2})).Rest(), ElementsAre(0, 1));
  worker_.Stop();
  EXPECT_TRUE(Fails(parked.get(), Code::kCancelled, "shutting down"));
  engine_->gate.count_down();
}

TEST_F(ClusterTest, SlowSplitBuildIsSharedAndStallsOnlyItsOwnJob) {
  const auto request = cluster_.NewJob(GatedEngine::kGated, /*dynamic=*/true);
  auto first = cluster_.client().Start(methods::kGetOrCreateIteration, request);
  auto second = cluster_.client().Start(methods::kGetOrCreateIteration, request);
  ASSERT_TRUE(engine_->AwaitArrival());
  EXPECT_THAT(TaskReader(FirstTask({.count = 2}, /*dynamic=*/true)).Rest(), ElementsAre(0, 1));
  engine_->gate.count_down();
  EXPECT_EQ(cluster_.Poll(Must(first.get())).task_info(0).task_id(),
            cluster_.Poll(Must(second.get())).task_info(0).task_id());
  EXPECT_EQ(engine_->arrivals, 1);
}

TEST_F(ClusterTest, DispatcherStopsWhileASplitBuildIsStuck) {
  auto parked = cluster_.client().Start(methods::kGetOrCreateIteration,
                                        cluster_.NewJob(GatedEngine::kGated, /*dynamic=*/true));
  ASSERT_TRUE(engine_->AwaitArrival());
  cluster_.dispatcher().Stop();
  EXPECT_TRUE(IsRetryable(parked.get().status()));
  engine_->gate.count_down();
}

TEST_F(ClusterTest, BadIdsAndIndicesGetErrors) {
  wire::TaskInfo task = FirstTask({}, /*dynamic=*/true);
  const auto get_split = [this](int64_t iteration, int64_t index, int64_t repetition) {
    wire::GetSplitRequest request;
    request.set_iteration_id(iteration);
    request.set_split_provider_index(index);
    request.set_repetition(repetition);
    return cluster_.client().Call(methods::kGetSplit, request);
  };
  EXPECT_TRUE(Fails(get_split(task.iteration_id(), 1, 0), Code::kInvalidArgument,
                    "split_provider_index is 1"));
  EXPECT_TRUE(Fails(get_split(task.iteration_id(), -1, 0), Code::kInvalidArgument));
  EXPECT_TRUE(
      Fails(get_split(task.iteration_id(), 0, INT64_MAX), Code::kInvalidArgument, "repetition"));
  EXPECT_TRUE(Fails(get_split(-7, 0, 0), Code::kNotFound));
  EXPECT_TRUE(Fails(get_split(FirstTask({}).iteration_id(), 0, 0), Code::kFailedPrecondition));
  EXPECT_TRUE(IsOk(get_split(task.iteration_id(), 0, 0)));

  task.set_task_id(-1);
  EXPECT_TRUE(Fails(TaskReader(task).StartRead().get(), Code::kUnavailable, "Task -1 not found"));
}

TEST_F(ClusterTest, OversizedRequestIsRefusedUnparsed) {
  wire::DatasetId request;
  request.mutable_dataset_id()->resize(methods::kGetDatasetDef.max_request_bytes);
  EXPECT_TRUE(Fails(cluster_.client().Call(methods::kGetDatasetDef, request),
                    Code::kInvalidArgument, "accepts at most 16777216"));
}

// The first source that it makes never yields a split, and returns only when cancelled.
class BlockedSplitsEngine final : public Engine {
 public:
  absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) override {
    return inner_.Build(std::move(spec));
  }

  absl::StatusOr<SplitSources> MakeSplitSources(std::string_view graph) override {
    if (std::exchange(made_one_, true)) return inner_.MakeSplitSources(graph);
    SplitSources sources;
    sources.push_back(std::make_unique<Blocked>(stage));
    return sources;
  }

  // 1 while the first source blocks, and 2 once it has been cancelled.
  const std::shared_ptr<std::atomic<int>> stage = std::make_shared<std::atomic<int>>();

 private:
  class Blocked final : public SplitSource {
   public:
    explicit Blocked(std::shared_ptr<std::atomic<int>> stage) : stage_(std::move(stage)) {}
    absl::StatusOr<std::optional<Split>> Next() override {
      ++*stage_;
      stage_->wait(1);
      return absl::CancelledError();
    }
    absl::Status Reset() override { return absl::OkStatus(); }
    void Cancel() override {
      ++*stage_;
      stage_->notify_all();
    }

   private:
    const std::shared_ptr<std::atomic<int>> stage_;
  };

  bool made_one_ = false;
  SyntheticEngine inner_;
};

TEST(BlockedSplitsTest, StallsOnlyItsOwnJobAndIsCancelledWithIt) {
  const auto engine = std::make_shared<BlockedSplitsEngine>();
  TestCluster cluster({.engine = engine});
  cluster.AddWorker();
  const auto blocked = cluster.Begin({}, /*dynamic=*/true);
  TaskReader reader(cluster.Poll(blocked).task_info(0));
  auto parked = reader.StartRead();
  ASSERT_TRUE(Eventually([&engine] { return *engine->stage == 1; }));
  EXPECT_THAT(TaskReader(cluster.Poll(cluster.Begin({.count = 2}, true)).task_info(0)).Rest(),
              ElementsAre(0, 1));
  Must(cluster.client().Call(methods::kReleaseIterationClient, blocked));
  EXPECT_FALSE(parked.get().ok());
  EXPECT_TRUE(Eventually([&engine] { return *engine->stage == 2; }));
}

TEST(WorkerStartTest, StopInterruptsTheWaitForADispatcher) {
  // A port that is bound, but by a worker.
  TestCluster cluster;
  const std::string wrong = cluster.AddWorker().BoundAddress();
  EXPECT_TRUE(Fails(Must(NewWorkerServer({.dispatcher_address = wrong}))->Start(),
                    Code::kFailedPrecondition, "not a tf.data dispatcher"));

  const auto worker = Must(NewWorkerServer({.dispatcher_address = "localhost:1"}));
  auto started = std::async(std::launch::async, [&worker] { return worker->Start(); });
  ASSERT_TRUE(Eventually([&worker] { return worker->BoundPort() != 0; }));
  worker->Stop();
  EXPECT_TRUE(Fails(started.get(), Code::kCancelled));
}

TEST(ClusterRaceTest, StopRacingReadsSkipsAndCancellationsNeverFakesAnEnd) {
  for (int round = 0; round < 40; ++round) {
    TestCluster cluster;
    WorkerServer& worker = cluster.AddWorker({.memory_limit = 100'000});
    const auto client = cluster.Begin(
        {.element_bytes = 10'000, .production_time = absl::Microseconds(round % 4 * 700)},
        round % 2 == 0);
    const wire::TaskInfo task = cluster.Poll(client).task_info(0);
    std::atomic<int> answers = 0;
    const auto read = [&](const std::stop_token& done, int style) {
      TaskReader reader(task);
      reader.request().set_allow_skip(style == 1);
      for (; !done.stop_requested(); ++answers) {
        const std::stop_source cancel;
        auto pending = reader.StartRead(cancel.get_token());
        if (style == 2) cancel.request_stop();
        const auto result = pending.get();
        EXPECT_TRUE(result.ok() ? !result->end_of_sequence() : IsRetryable(result.status()))
            << result.status();
      }
    };
    const std::array readers = {std::jthread(read, 0), std::jthread(read, 1),
                                std::jthread(read, 2)};
    ASSERT_TRUE(Eventually([&] { return answers > round * 3; }));
    worker.Stop();
  }
}

}  // namespace
}  // namespace feedline
