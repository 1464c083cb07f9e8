// Real servers on the synthetic engine, with snapshots in a temporary folder.

#include <filesystem>
#include <fstream>

#include "client/snapshot_client.h"
#include "services/snapshot/format/snapshot_folder.h"
#include "services/snapshot/memory_files.h"
#include "services/snapshot/saved_numbers.h"
#include "support/temp_folder.h"
#include "support/test_cluster.h"
#include "transfer/snapshot_methods.h"

namespace feedline::snapshot {
namespace {

class SnapshotServiceTest : public testing::Test {
 protected:
  static constexpr SyntheticDataset kSmall{.element_bytes = 10, .count = 5};
  static constexpr SyntheticDataset kSlow{.count = 400, .production_time = absl::Milliseconds(1)};

  Layout At(const std::string& name) const { return {folder_.path() / "snapshots" / name}; }

  absl::Status Save(const SyntheticDataset& dataset, const Layout& layout) {
    return cluster_.client().Call(methods::kSnapshot, RequestFor(dataset, layout.base)).status();
  }

  wire::SnapshotStatus Status(const Layout& layout) {
    wire::SnapshotPath request;
    request.set_path(layout.base);
    return Must(cluster_.client().Call(methods::kDescribeSnapshot, request));
  }

  absl::Status Cancel(const Layout& layout) {
    return Must(SnapshotClient::Connect(a_, {}, absl::Minutes(1)))->Cancel(layout.base, {});
  }

  absl::Status AwaitOutcome(const Layout& layout) {
    std::optional<absl::Status> outcome;
    EXPECT_TRUE(Eventually([&] {
      outcome = Must(ReadOutcome(*files_, layout));
      return outcome.has_value() && Status(layout).state() != wire::SnapshotStatus::WRITING;
    }));
    return outcome.value_or(absl::DeadlineExceededError("no outcome"));
  }

  WorkerServer& AddWorker() {
    return cluster_.AddWorker({.heartbeat_interval_ms = 10, .drain_timeout_ms = 60'000});
  }

  // As TensorFlow's worker. Waits until it has a stream.
  wire::SnapshotTaskDef Enlist(const std::string& worker) {
    wire::WorkerHeartbeatRequest request;
    request.set_worker_address(worker);
    wire::SnapshotTaskDef task;
    EXPECT_TRUE(Eventually([&] {
      const auto response = Must(cluster_.client().Call(methods::kWorkerHeartbeat, request));
      return !response.snapshot_tasks().empty() && task.ParseFromString(response.snapshot_tasks(0));
    }));
    return task;
  }

  // "local index:split", or "local index:end".
  absl::StatusOr<std::string> AskSplit(const wire::SnapshotTaskDef& task, const std::string& worker,
                                       int64_t pass = 0, int64_t source = 0) {
    wire::GetSnapshotSplitRequest request;
    request.set_base_path(task.base_path());
    request.set_stream_index(task.stream_index());
    request.set_worker_address(worker);
    request.set_source_index(source);
    request.set_repetition_index(pass);
    FL_ASSIGN_OR_RETURN(const auto response,
                        cluster_.client().Call(methods::kGetSnapshotSplit, request,
                                               {.retry_for = absl::Minutes(1)}));
    return absl::StrCat(
        response.local_split_index(), ":",
        response.end_of_splits() ? "end" : absl::StrCat(NumberInTensor(response.split())));
  }

  const TempFolder folder_;
  const DispatcherConfig config_{.work_dir = folder_.path() / "work",
                                 .fault_tolerant_mode = true,
                                 .worker_timeout_ms = 600'000,
                                 .snapshot_root = folder_.path() / "snapshots"};
  const std::shared_ptr<Files> files_ = LocalFiles();
  TestCluster cluster_{{}, config_};
  // Names for hand-driven workers, which lead back to the dispatcher.
  const std::string a_ = cluster_.dispatcher().BoundAddress();
  const std::string b_ = absl::StrCat("localhost:", cluster_.dispatcher().BoundPort());
};

TEST_F(SnapshotServiceTest, WorkersShareSeveralSnapshotsAndReportWhatTheySaved) {
  AddWorker();
  AddWorker();
  const std::vector<int64_t> counts = {0, 1, 50, 500, 2000};
  for (const int64_t count : counts)
    ASSERT_TRUE(IsOk(Save({.element_bytes = 100, .count = count}, At(absl::StrCat(count)))));
  for (const int64_t count : counts) {
    const Layout layout = At(absl::StrCat(count));
    ASSERT_TRUE(IsOk(AwaitOutcome(layout)));
    EXPECT_EQ(SavedNumbers(*files_, layout), UpTo(count));
    const wire::SnapshotStatus status = Status(layout);
    EXPECT_EQ(status.elements(), count);
    EXPECT_EQ(status.splits_dealt(), count);
    EXPECT_EQ(status.splits_total(), count);
    EXPECT_EQ(status.bytes(), Must(TallySnapshot(*files_, layout)).bytes);
  }
}

TEST_F(SnapshotServiceTest, ADrainedWorkersStreamIsAdoptedAcrossARestartOfTheDispatcher) {
  const Layout layout = At("drained");
  WorkerServer& leaver = AddWorker();
  ASSERT_TRUE(IsOk(Save(kSlow, layout)));
  ASSERT_TRUE(Eventually([&] { return Status(layout).splits_dealt() > 0; }));
  leaver.Drain();
  EXPECT_THAT(SavedNumbers(*files_, layout), testing::Not(testing::IsEmpty()));
  EXPECT_TRUE(Must(files_->Exists(layout.Ledger())));
  AddWorker();
  cluster_.RestartDispatcher(config_);
  ASSERT_TRUE(IsOk(AwaitOutcome(layout)));
  EXPECT_EQ(SavedNumbers(*files_, layout), UpTo(kSlow.count));
}

TEST_F(SnapshotServiceTest, ADispatcherWithNoStateRedoesWhatAStoppedWorkerHeld) {
  const Layout layout = At("stopped");
  WorkerServer& stopped = AddWorker();
  wire::SnapshotRequest request = RequestFor(kSlow, layout.base);
  request.set_resume(true);
  Must(cluster_.client().Call(methods::kSnapshot, request));
  ASSERT_TRUE(Eventually([&] { return Status(layout).splits_dealt() > 0; }));
  stopped.Stop();
  DispatcherConfig other = config_;
  other.work_dir = folder_.path() / "other";
  other.worker_timeout_ms = 200;
  cluster_.RestartDispatcher(other);
  Must(cluster_.client().Call(methods::kSnapshot, request));
  AddWorker();
  ASSERT_TRUE(IsOk(AwaitOutcome(layout)));
  EXPECT_EQ(SavedNumbers(*files_, layout), UpTo(kSlow.count));
  EXPECT_GT(Status(layout).units_redone(), 0);
  EXPECT_FALSE(Must(files_->Exists(layout.Units())));
}

TEST_F(SnapshotServiceTest, SplitsFollowTheProtocolThroughAnAbandonedPassAndARestart) {
  const Layout layout = At("splits");
  ASSERT_TRUE(IsOk(Save({.count = 3}, layout)));
  const wire::SnapshotTaskDef a = Enlist(a_);
  const wire::SnapshotTaskDef b = Enlist(b_);
  EXPECT_EQ(Must(AskSplit(a, a_)), "0:0");
  EXPECT_EQ(Must(AskSplit(b, b_, 2)), "0:0");
  EXPECT_EQ(Must(AskSplit(a, a_)), "1:end");
  EXPECT_TRUE(Must(files_->Exists(layout.SplitFile({1, 0, 2, 0, 1}))));
  EXPECT_TRUE(Must(files_->Exists(layout.Pass(0, 0, 1))));
  cluster_.RestartDispatcher(config_);
  EXPECT_EQ(Must(AskSplit(a, a_, 2)), "1:1");
  EXPECT_EQ(Must(AskSplit(a, a_, 2)), "2:2");
  EXPECT_EQ(Must(AskSplit(b, b_, 2)), "1:end");
  EXPECT_EQ(Must(AskSplit(b, b_, 2)), "1:end");

  EXPECT_TRUE(Fails(AskSplit(a, b_), Code::kInternal, "no longer available"));
  for (const int64_t source : {-1, 1})
    EXPECT_TRUE(Fails(AskSplit(a, a_, 2, source), Code::kInvalidArgument, "source_index"));
  for (const int64_t pass : {int64_t{-1}, int64_t{1003}, INT64_MAX})
    EXPECT_TRUE(Fails(AskSplit(a, a_, pass), Code::kInvalidArgument, "repetition_index"));
  EXPECT_TRUE(Fails(AskSplit({}, a_), Code::kInvalidArgument, "does not know"));
  wire::SnapshotLedgerRequest step;
  step.set_base_path(layout.base);
  EXPECT_TRUE(Fails(cluster_.client().Call(methods::kUseSnapshotLedger, step),
                    Code::kFailedPrecondition, "not divided as the worker expects"));
  wire::SnapshotPath path;
  EXPECT_TRUE(
      Fails(cluster_.client().Call(methods::kGetSnapshotStreams, path), Code::kInvalidArgument));
  path.set_path(layout.base);
  EXPECT_EQ(Must(cluster_.client().Call(methods::kGetSnapshotStreams, path)).streams_size(), 2);
}

TEST_F(SnapshotServiceTest, ARetrySucceedsButASecondSaveDoesNot) {
  const Layout layout = At("once");
  ASSERT_TRUE(IsOk(Save(kSmall, layout)));
  EXPECT_TRUE(IsOk(Save(kSmall, layout)));
  EXPECT_TRUE(Fails(Save(kSlow, layout), Code::kAlreadyExists, "already started or completed"));
  EXPECT_TRUE(Fails(Save(kSmall, At("once/")), Code::kAlreadyExists, "already exists"));
  // This ends with a GetVersion, as a new distributed_save begins with one.
  cluster_.RestartDispatcher(config_);
  EXPECT_TRUE(Fails(Save(kSmall, layout), Code::kAlreadyExists, "already started or completed"));
  EXPECT_TRUE(IsOk(Save(kSmall, layout)));

  AddWorker();
  ASSERT_TRUE(IsOk(AwaitOutcome(layout)));
  std::filesystem::remove_all(layout.base);
  ASSERT_TRUE(IsOk(Save({.count = 7}, layout)));
  ASSERT_TRUE(IsOk(AwaitOutcome(layout)));
  EXPECT_EQ(SavedNumbers(*files_, layout), UpTo(7));
}

TEST_F(SnapshotServiceTest, ABadRequestIsRefusedAndLeavesNothing) {
  const Layout layout = At("bad");
  EXPECT_TRUE(Fails(Save({.count = -5}, layout), Code::kInvalidArgument, "synthetic dataset"));
  wire::SnapshotRequest request = RequestFor(kSmall, layout.base);
  request.mutable_metadata()->set_compression("LZ4");
  EXPECT_TRUE(
      Fails(cluster_.client().Call(methods::kSnapshot, request), Code::kInvalidArgument, "LZ4"));
  EXPECT_TRUE(Fails(Save(kSmall, {""}), Code::kInvalidArgument, "path"));
  EXPECT_TRUE(Fails(Save(kSmall, At(std::string("a\0b", 3))), Code::kInvalidArgument, "path"));
  EXPECT_TRUE(Fails(Save(kSmall, At("../out")), Code::kPermissionDenied, "snapshot_root"));
  EXPECT_FALSE(Must(files_->Exists(folder_.path() / "snapshots")));
  request.mutable_metadata()->set_compression(" gzip\n");
  ASSERT_TRUE(IsOk(cluster_.client().Call(methods::kSnapshot, request)));
  EXPECT_EQ(Must(ReadMetadata(*files_, layout)).compression(), "GZIP");

  TestCluster forgetful;
  EXPECT_TRUE(Fails(forgetful.client().Call(methods::kSnapshot, request), Code::kInvalidArgument,
                    "fault tolerant mode"));
}

TEST_F(SnapshotServiceTest, EachKindOfDamageFailsOnlyItsOwnSnapshot) {
  namespace fs = std::filesystem;
  const std::string splits = "streams/stream_0/splits/source_0/repetition_0/";
  struct Damage {
    std::string phrase;
    std::string removed;
    std::vector<std::string> added;
  };
  const std::vector<Damage> damages = {
      {"snapshot.metadata is missing", "."},
      {"dataset_def.proto is missing", "dataset_def.proto"},
      {"streams is missing", "streams"},
      {"Can't parse", "", {"snapshot.metadata"}},
      {"Can't parse", "", {"streams/stream_x/owner_worker"}},
      {"Expected split_", "", {splits + "split_x"}},
      {"exceeds the global split index", "", {splits + "split_1_0"}},
      {"Found conflict", "", {"streams/stream_0/splits/source_1/repetition_0/split_0_0"}},
      {"Found missing global", "prefetched_splits", {splits + "split_0_1"}},
      {"Found duplicate global", "", {splits + "split_0_0", splits + "../repetition_1/split_0_0"}},
      {"worker is already assigned", "", {"streams/stream_1/owner_worker"}}};
  // With one of TensorFlow's workers there, snapshots are divided into splits.
  wire::WorkerHeartbeatRequest stock;
  stock.set_worker_address(a_);
  Must(cluster_.client().Call(methods::kWorkerHeartbeat, stock));
  for (size_t i = 0; i < damages.size(); ++i) {
    const fs::path base = At(absl::StrCat(i)).base;
    ASSERT_TRUE(IsOk(Save(kSmall, {base})));
    std::vector<std::string> added = damages[i].added;
    if (!added.empty()) added.emplace_back("streams/stream_0/owner_worker");
    for (const std::string& name : added) {
      fs::create_directories((base / name).parent_path());
      std::ofstream(base / name) << "?";
    }
    if (!damages[i].removed.empty()) fs::remove_all((base / damages[i].removed).lexically_normal());
  }
  ASSERT_TRUE(IsOk(Save(kSmall, At("sound"))));
  cluster_.RestartDispatcher(config_);
  for (size_t i = 0; i < damages.size(); ++i) {
    const Layout layout = At(absl::StrCat(i));
    EXPECT_THAT(AwaitOutcome(layout).message(), testing::HasSubstr(damages[i].phrase));
    EXPECT_TRUE(Eventually([&] { return ReadMetadata(*files_, layout).ok(); }));
  }
  AddWorker();
  EXPECT_TRUE(IsOk(AwaitOutcome(At("sound"))));
  cluster_.RestartDispatcher(config_);
  EXPECT_EQ(Status(At("0")).state(), wire::SnapshotStatus::FAILED);
}

TEST_F(SnapshotServiceTest, ASnapshotThatIsDeletedWhileItIsWrittenFails) {
  const Layout layout = At("deleted");
  AddWorker();
  ASSERT_TRUE(IsOk(Save({.count = 1'000'000, .production_time = absl::Milliseconds(1)}, layout)));
  ASSERT_TRUE(Eventually([&] { return Status(layout).splits_dealt() > 0; }));
  std::filesystem::rename(layout.base, At("trash").base);
  EXPECT_THAT(AwaitOutcome(layout).message(), testing::HasSubstr(layout.base));
  ASSERT_TRUE(IsOk(Save(kSmall, At("next"))));
  EXPECT_TRUE(IsOk(AwaitOutcome(At("next"))));
}

TEST_F(SnapshotServiceTest, ACancelledSnapshotFailsForGoodAndFreesItsWorkerAndPath) {
  const Layout layout = At("cancelled");
  EXPECT_TRUE(Fails(Cancel(layout), Code::kInvalidArgument, "does not know"));
  const WorkerServer& worker = AddWorker();
  ASSERT_TRUE(IsOk(Save({.count = 1'000'000, .production_time = absl::Milliseconds(1)}, layout)));
  ASSERT_TRUE(Eventually([&] { return Status(layout).splits_dealt() > 0; }));
  ASSERT_TRUE(IsOk(Cancel(layout)));
  EXPECT_THAT(Must(ReadOutcome(*files_, layout)).value_or(absl::OkStatus()).message(),
              testing::HasSubstr("was cancelled"));
  TestClient workers_client(worker.BoundAddress());
  EXPECT_TRUE(Eventually([&] {
    return Must(workers_client.Call(methods::kGetSnapshotTaskProgresses, {}))
        .snapshot_task_progresses()
        .empty();
  }));

  cluster_.RestartDispatcher(config_);
  EXPECT_EQ(Status(layout).error_code(), static_cast<int>(Code::kCancelled));
  EXPECT_TRUE(IsOk(Cancel(layout)));
  std::filesystem::rename(layout.base, At("trash").base);
  ASSERT_TRUE(IsOk(Save(kSmall, layout)));
  ASSERT_TRUE(IsOk(AwaitOutcome(layout)));
  EXPECT_TRUE(Fails(Cancel(layout), Code::kFailedPrecondition, "is complete"));
  EXPECT_EQ(SavedNumbers(*files_, layout), UpTo(kSmall.count));
}

TEST(SnapshotWithoutJournalTest, IsRefusedInTensorFlowsWords) {
  TestCluster cluster;
  EXPECT_TRUE(Fails(cluster.client().Call(methods::kSnapshot, RequestFor({.count = 1}, "/nowhere")),
                    Code::kInvalidArgument,
                    "tf.data distributed snapshot requires running tf.data service in the fault "
                    "tolerant mode. Start the dispatcher with a work_dir."));
}

TEST_F(SnapshotServiceTest, AnotherDispatcherCarriesOnOnlyWhenAsked) {
  const Layout layout = At("moved");
  ASSERT_TRUE(IsOk(Save(kSmall, layout)));
  Must(AskSplit(Enlist(a_), a_));
  DispatcherConfig other = config_;
  other.work_dir = folder_.path() / "other";
  other.worker_timeout_ms = 1;
  cluster_.RestartDispatcher(other);
  EXPECT_TRUE(Fails(Save(kSmall, layout), Code::kAlreadyExists, "resume=True"));
  wire::SnapshotRequest request = RequestFor(kSmall, At("").base + "plain");
  request.set_resume(true);
  std::filesystem::create_directory(request.path());
  EXPECT_TRUE(
      Fails(cluster_.client().Call(methods::kSnapshot, request), Code::kNotFound, "metadata"));
  EXPECT_TRUE(std::filesystem::is_empty(request.path()));
  request.set_path(layout.base);
  ASSERT_TRUE(IsOk(cluster_.client().Call(methods::kSnapshot, request)));
  AddWorker();
  ASSERT_TRUE(IsOk(AwaitOutcome(layout)));
  EXPECT_EQ(SavedNumbers(*files_, layout), UpTo(kSmall.count));
  // The stream was adopted. Were its first owner to thaw now, it could begin no chunk.
  EnsureFolder(*files_, layout.Uncommitted(0)).IgnoreError();
  EXPECT_FALSE(files_->Create(layout.Uncommitted(0) + "/chunk_0_CHUNK_SHARDS_late").ok());
}

TEST_F(SnapshotServiceTest, OnlyTheSamePipelineOrNoneResumes) {
  const Layout layout = At("resumed");
  const auto resume = [&](const std::optional<SyntheticDataset>& dataset) {
    wire::SnapshotRequest request = RequestFor(dataset.value_or(kSmall), layout.base);
    if (!dataset.has_value()) request.clear_dataset();
    request.set_resume(true);
    return cluster_.client().Call(methods::kSnapshot, request).status();
  };
  const auto expect_only_the_same = [&] {
    EXPECT_TRUE(Fails(resume(kSlow), Code::kFailedPrecondition, "another pipeline"));
    EXPECT_TRUE(IsOk(resume(std::nullopt)));
    EXPECT_TRUE(IsOk(resume(kSmall)));
  };
  EXPECT_TRUE(Fails(resume(std::nullopt), Code::kNotFound, "no snapshot to resume"));
  ASSERT_TRUE(IsOk(resume(kSmall)));
  expect_only_the_same();
  DispatcherConfig other = config_;
  other.work_dir = folder_.path() / "other";
  cluster_.RestartDispatcher(other);
  expect_only_the_same();
  AddWorker();
  ASSERT_TRUE(IsOk(AwaitOutcome(layout)));
  expect_only_the_same();
  EXPECT_EQ(SavedNumbers(*files_, layout), UpTo(kSmall.count));
}

TEST_F(SnapshotServiceTest, AFolderWithALinkInItIsNotResumed) {
  const Layout layout = At("linked");
  wire::SnapshotRequest request = RequestFor(kSmall, layout.base);
  ASSERT_TRUE(IsOk(CreateSnapshot(*files_, layout, request)));
  std::filesystem::create_directory_symlink(folder_.path(), layout.Stream(0));
  request.set_resume(true);
  EXPECT_TRUE(Fails(cluster_.client().Call(methods::kSnapshot, request), Code::kPermissionDenied,
                    "stream_0 is a link"));
  std::filesystem::remove(layout.Stream(0));
  EXPECT_TRUE(IsOk(cluster_.client().Call(methods::kSnapshot, request)));
}

TEST_F(SnapshotServiceTest, ALogOfVersionOneRestoresItsSplitAndALaterOneIsRefused) {
  const Layout layout = At("logged");
  wire::SnapshotRequest request = RequestFor(kSmall, layout.base);
  ASSERT_TRUE(IsOk(CreateSnapshot(*files_, layout, request)));
  request.set_resume(true);
  std::filesystem::create_directories(layout.Scratch() + "/source_0");
  std::filesystem::create_directory(layout.Stream(7));
  std::ofstream(layout.Owner(7)) << a_;
  const auto resume_with = [&](const std::string& version) {
    // Stream 7 has the split "s", in pass 2.
    const std::string log = "\x0a\x07\x08\x07\x18\x02\x32\x01s\x10" + version;
    std::ofstream(layout.Scratch() + "/source_0/deals_0") << EncodeRecords({log}, Codec::kSnappy);
    return cluster_.client().Call(methods::kSnapshot, request);
  };
  EXPECT_TRUE(Fails(resume_with("\x02"), Code::kFailedPrecondition, "newer Feedline"));
  EXPECT_EQ(Must(ReadOutcome(*files_, layout)), std::nullopt);
  ASSERT_TRUE(IsOk(resume_with("\x01")));
  EXPECT_EQ(Must(ReadSplit(*files_, layout, {.stream = 7, .pass = 2})), "s");
}

// The file system is in memory, and misbehaves.
class FlakyFilesTest : public testing::Test {
 protected:
  void Start() {
    cluster_ = std::make_unique<TestCluster>(
        Environment{.engine = std::make_shared<EngineOnFiles>(files_)},
        DispatcherConfig{.work_dir = folder_.path(), .fault_tolerant_mode = true});
    cluster_->AddWorker({.heartbeat_interval_ms = 10});
  }

  void SaveAndAwait(const Layout& layout) {
    Must(cluster_->client().Call(methods::kSnapshot, RequestFor({.count = 50}, layout.base)));
    ASSERT_TRUE(Eventually([&] { return Must(files_->Exists(layout.Done())); }));
    EXPECT_EQ(SavedNumbers(*files_, layout), UpTo(50));
  }

  const TempFolder folder_;
  const std::shared_ptr<MemoryFiles> files_ =
      std::make_shared<MemoryFiles>(std::make_shared<MemoryDisk>());
  std::atomic<int> hits_ = 0;
  std::unique_ptr<TestCluster> cluster_;
};

TEST_F(FlakyFilesTest, TheDispatcherReadsTheFolderAgainAfterAnOutage) {
  files_->before_each = [this](const std::string& path) {
    return path.ends_with("/split_20_20") && hits_++ < 2 ? absl::UnavailableError("outage")
                                                         : absl::OkStatus();
  };
  Start();
  SaveAndAwait({"/flaky"});
  EXPECT_GT(hits_, 2);
}

TEST_F(FlakyFilesTest, RequestsJustAfterARestartWaitForTheFolderToBeRead) {
  files_->before_each = [this](const std::string& path) {
    if (path == "/slow/dataset_def.proto") hits_.wait(1);
    return absl::OkStatus();
  };
  const DispatcherConfig config{.work_dir = folder_.path(), .fault_tolerant_mode = true};
  cluster_ = std::make_unique<TestCluster>(
      Environment{.engine = std::make_shared<EngineOnFiles>(files_)}, config);
  TestClient& client = cluster_->client();
  Must(client.Call(methods::kSnapshot, RequestFor({.count = 1}, "/slow")));
  wire::WorkerHeartbeatRequest heartbeat;
  heartbeat.set_worker_address(cluster_->dispatcher().BoundAddress());
  ASSERT_TRUE(Eventually([&] {
    return !Must(client.Call(methods::kWorkerHeartbeat, heartbeat)).snapshot_tasks().empty();
  }));

  hits_ = 1;
  cluster_->RestartDispatcher(config);
  wire::SnapshotPath path;
  path.set_path("/slow");
  auto streams = std::async([&] { return client.Call(methods::kGetSnapshotStreams, path); });
  auto cancelled = std::async([&] { return client.Call(methods::kCancelSnapshot, path); });
  EXPECT_EQ(streams.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  EXPECT_EQ(Must(client.Call(methods::kDescribeSnapshot, path)).note(), "Reading its folder");
  hits_ = 0;
  hits_.notify_all();
  EXPECT_EQ(Must(streams.get()).streams_size(), 1);
  EXPECT_TRUE(IsOk(cancelled.get()));
  EXPECT_TRUE(Must(files_->Exists("/slow/ERROR")));
}

TEST_F(FlakyFilesTest, AFailureIsReportedOnlyOnceItsFolderShowsIt) {
  std::atomic<bool> marking = false;
  files_->before_each = [&](const std::string& path) {
    if (path.ends_with("/split_20_20")) return absl::DataLossError("broken disk");
    if (path.starts_with("/failed/ERROR")) {
      marking = true;
      hits_.wait(0);
    }
    return absl::OkStatus();
  };
  Start();
  TestClient& client = cluster_->client();
  Must(client.Call(methods::kSnapshot, RequestFor({.count = 50}, "/failed")));
  wire::SnapshotPath path;
  path.set_path("/failed");
  const auto status = [&] { return Must(client.Call(methods::kDescribeSnapshot, path)); };
  ASSERT_TRUE(Eventually([&] { return marking.load(); }));
  EXPECT_EQ(status().state(), wire::SnapshotStatus::WRITING);
  EXPECT_EQ(status().error_code(), 0);
  hits_ = 1;
  hits_.notify_all();
  EXPECT_TRUE(Eventually([&] { return status().state() == wire::SnapshotStatus::FAILED; }));
  EXPECT_TRUE(Must(files_->Exists("/failed/ERROR")));
  cluster_.reset();
}

TEST_F(FlakyFilesTest, AFolderThatHangsHoldsUpNoOtherSnapshot) {
  files_->before_each = [this](const std::string& path) {
    if (path.starts_with("/hung/streams/")) hits_.wait(0);
    return absl::OkStatus();
  };
  Start();
  Must(cluster_->client().Call(methods::kSnapshot, RequestFor({.count = 1}, "/hung")));
  SaveAndAwait({"/sound"});
  hits_ = 1;
  hits_.notify_all();
  EXPECT_TRUE(Eventually([&] { return Must(files_->Exists("/hung/DONE")); }));
}

}  // namespace
}  // namespace feedline::snapshot
