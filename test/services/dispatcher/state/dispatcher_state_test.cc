#include "services/dispatcher/state/dispatcher_state.h"

#include <random>
#include <set>
#include <string>
#include <vector>

#include "services/common/limits.h"
#include "services/dispatcher/state_fixture.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST_F(DispatcherStateTest, EpochEndsWhenItsLastTaskDoes) {
  Beat("a");
  Beat("b");
  const Joined client = Join("");
  ASSERT_EQ(client.new_tasks.size(), 2);
  Complete({client.new_tasks[0].task_id(), client.new_tasks[0].task_id()});
  EXPECT_FALSE(Must(Poll(client)).iteration_finished());
  EXPECT_TRUE(IsDeleted(client.new_tasks[0]));
  EXPECT_FALSE(IsDeleted(client.new_tasks[1]));
  Complete({-1, client.new_tasks[1].task_id()});
  EXPECT_TRUE(Must(Poll(client)).iteration_finished());
  EXPECT_EQ(Must(Poll(client)).task_info_size(), 2);
}

TEST_F(DispatcherStateTest, EpochWithoutWorkersWaitsForOne) {
  const Joined client = Join("");
  EXPECT_FALSE(Must(Poll(client)).iteration_finished());
  EXPECT_THAT(state_->TakeEffects().log, ElementsAre(testing::HasSubstr("no worker")));
  const auto tasks = Beat("late").new_tasks();
  ASSERT_EQ(tasks.size(), 1);
  EXPECT_EQ(tasks[0].dataset_def().graph(), "graph");
  EXPECT_EQ(Must(Poll(client)).task_info(0).task_id(), tasks[0].task_id());
}

TEST_F(DispatcherStateTest, RestartedWorkerGetsItsTaskBackWithItsNewTags) {
  Beat("a", {}, "old");
  const Joined client = Join("");
  const int64_t task = client.new_tasks[0].task_id();
  EXPECT_THAT(Beat("a", {task}).new_tasks(), IsEmpty());
  EXPECT_EQ(Beat("a", {}, "new").new_tasks(0).task_id(), task);
  EXPECT_THAT(Must(Poll(client)).task_info(0).worker_tags(), ElementsAre("new"));
}

TEST_F(DispatcherStateTest, ReadersShareAnEpochOnlyByNameAndRepetition) {
  const Joined first = Join("job");
  EXPECT_EQ(Join("job").epoch_id, first.epoch_id);
  EXPECT_NE(Join("job").client_id, first.client_id);
  EXPECT_NE(Join("job", Policy::OFF, 2).epoch_id, first.epoch_id);
  EXPECT_NE(Join("").epoch_id, Join("").epoch_id);
}

TEST_F(DispatcherStateTest, NamedJobIgnoresTheDatasetIdButNotItsParameters) {
  const int64_t job = EpochRequest("job").job_id();
  auto request = JobRequest("job");
  request.set_dataset_id(Register("another copy", "graph"));
  EXPECT_EQ(Must(state_->GetOrCreateJob(request, now_)).job_id(), job);
  request.set_target_workers(wire::TARGET_WORKERS_ANY);
  EXPECT_TRUE(Fails(state_->GetOrCreateJob(request, now_), Code::kInvalidArgument,
                    "different parameters: Existing target workers: <UNSPECIFIED>; got <ANY>"));

  auto rounds = JobRequest("rounds");
  rounds.set_num_consumers(4);
  Must(state_->GetOrCreateJob(rounds, now_));
  rounds.set_num_consumers(3);
  EXPECT_TRUE(Fails(state_->GetOrCreateJob(rounds, now_), Code::kInvalidArgument,
                    "Existing number of consumers: <4>; got <3>"));
}

TEST_F(DispatcherStateTest, RefusedRequestsLeaveNothingBehind) {
  auto unknown = JobRequest("job");
  unknown.set_dataset_id("nope");
  EXPECT_TRUE(
      Fails(state_->GetOrCreateJob(unknown, now_), Code::kNotFound, "Dataset id nope not found"));
  EXPECT_TRUE(Fails(
      state_->GetOrCreateJob(JobRequest("job", static_cast<Policy::ShardingPolicy>(77)), now_),
      Code::kInternal, "77"));
  EXPECT_TRUE(
      Fails(state_->GetOrCreateJob(JobRequest(std::string(limits::kNameBytes + 1, 'x')), now_),
            Code::kInvalidArgument, "job name"));
  EXPECT_TRUE(Fails(state_->Pin({}, {}), Code::kNotFound));
  EXPECT_TRUE(Fails(state_->ReleaseClient(5, now_), Code::kNotFound));
  EXPECT_TRUE(Fails(state_->WorkerHeartbeat({}, now_), Code::kInvalidArgument));
  EXPECT_EQ(state_->num_records() + state_->workers().all().size(), 0);
}

TEST_F(DispatcherStateTest, LateReaderOfAFreedEpochGetsAnEmptyOne) {
  Beat("a");
  const Joined early = Join("job", Policy::DYNAMIC);
  Complete({early.new_tasks[0].task_id()});
  EXPECT_THAT(state_->TakeEffects().closed_epochs, ElementsAre(early.epoch_id));
  Release(early);
  EXPECT_EQ(state_->num_records(), 1);

  EXPECT_EQ(state_->JobToDivide(EpochRequest("job", Policy::DYNAMIC)), nullptr);
  EXPECT_NE(state_->JobToDivide(EpochRequest("job", Policy::DYNAMIC, 2)), nullptr);
  const Joined late = Join("job", Policy::DYNAMIC);
  EXPECT_THAT(Beat("b").new_tasks(), IsEmpty());
  EXPECT_TRUE(Must(Poll(late)).iteration_finished());
}

TEST_F(DispatcherStateTest, UnnamedJobGoesWithItsReaderButSurvivesALostCall) {
  Beat("a");
  const auto epoch = EpochRequest("", Policy::DYNAMIC);
  const DispatcherState::PinnedEpoch unheard = Must(state_->Pin(epoch, {1}));
  state_->Unpin(unheard.epoch_id, now_);
  const Joined retried = Admit(epoch, 0);
  EXPECT_EQ(retried.epoch_id, unheard.epoch_id);
  Release(retried);
  EXPECT_TRUE(IsDeleted(unheard.new_tasks[0]));
  EXPECT_EQ(state_->num_records(), 0);
}

TEST_F(DispatcherStateTest, UnreadEpochIsCollectedAtTheTimeoutAndCanStartOver) {
  Beat("a");
  const Joined client = Join("job");
  Release(client);
  Pass(absl::Minutes(5) - absl::Nanoseconds(1));
  EXPECT_FALSE(IsDeleted(client.new_tasks[0]));
  Pass(absl::Nanoseconds(1));
  EXPECT_TRUE(IsDeleted(client.new_tasks[0]));
  EXPECT_EQ(Join("job").new_tasks.size(), 1);
}

TEST_F(DispatcherStateTest, HalfReadEpochIsCollectedAndNeverBeginsAgain) {
  for (const auto policy : {Policy::OFF, Policy::DYNAMIC}) {
    Reset({.stored = true});
    Beat("a");
    const Joined client = Join("job", policy);
    Must(Poll(client));
    Release(client);
    EXPECT_FALSE(IsDeleted(client.new_tasks[0]));
    Pass(absl::Minutes(5));
    EXPECT_TRUE(IsDeleted(client.new_tasks[0]));
    Restart({});
    EXPECT_TRUE(Fails(state_->Pin(EpochRequest("job", policy), {}), Code::kFailedPrecondition,
                      "'job' was garbage collected half read"));
    EXPECT_EQ(Join("job", policy, 2).new_tasks.size(), 1);
  }
}

TEST_F(DispatcherStateTest, LeftEpochsGoOnceAllReadersHaveBeenToLaterOnes) {
  Beat(FeedlineWorker("a"));
  const auto visit = [this](int64_t ordinal) {
    const Joined client = Join("job", Policy::DYNAMIC, ordinal);
    Must(Poll(client));
    Release(client);
  };
  const auto dropped = [this] { return state_->TakeEffects().dropped_tasks["a"].task_ids_size(); };
  for (const int64_t ordinal : {1, 1, 2, 3, 4, 5, 2}) visit(ordinal);
  EXPECT_EQ(dropped(), 0) << "the second reader has only come to epoch 2";
  visit(3);
  EXPECT_EQ(dropped(), 1);
  visit(4);
  EXPECT_EQ(dropped(), 1);
}

TEST_F(DispatcherStateTest, StaticTaskCarriesItsShard) {
  Reset({.worker_addresses = {"a", "b", "c"}});
  Beat("b:1");
  const wire::TaskDef task = Join("", Policy::FILE).new_tasks[0];
  EXPECT_EQ(task.num_workers(), 3);
  EXPECT_EQ(task.worker_index(), 1);
}

TEST_F(DispatcherStateTest, StaticJobWithoutARosterFailsBeforeItHasTasks) {
  Beat("a");
  EXPECT_TRUE(Fails(state_->Pin(EpochRequest("", Policy::DATA), {}), Code::kNotFound,
                    "Worker a is not in the workers list"));
  EXPECT_EQ(Beat("a").new_tasks_size(), 0);
}

TEST_F(DispatcherStateTest, StaticEpochWaitsForAWorkerThatHasYetToRegister) {
  Reset({.worker_addresses = {"a:1", "b:1"}});
  Beat("a:1");
  const Joined client = Join("", Policy::DATA);
  Complete({client.new_tasks[0].task_id()});
  EXPECT_FALSE(Must(Poll(client)).iteration_finished());
  EXPECT_THAT(Warnings(), testing::HasSubstr("1 of the 2 shards of epoch 0"));
  const wire::TaskDef late = Beat("b:1").new_tasks(0);
  EXPECT_EQ(late.worker_index(), 1);
  Complete({late.task_id()});
  EXPECT_TRUE(Must(Poll(client)).iteration_finished());
}

TEST_F(DispatcherStateTest, InfiniteTimeoutCollectsNothing) {
  Reset({.gc_timeout = absl::InfiniteDuration()});
  Beat("a");
  const Joined client = Join("");
  Release(client);
  Pass(absl::Hours(1000));
  EXPECT_FALSE(IsDeleted(client.new_tasks[0]));
}

TEST_F(DispatcherStateTest, OnlyAClientThatFellSilentLapses) {
  const Joined silent = Join("job");
  const Joined chatty = Join("job");
  const Joined unread = Join("job");
  Must(Poll(silent));
  Pass(absl::Minutes(5));
  Must(Poll(chatty));
  Pass(absl::Nanoseconds(1));
  EXPECT_TRUE(Fails(Poll(silent), Code::kNotFound, "Unknown iteration client id"));
  EXPECT_TRUE(IsOk(Poll(chatty)));
  EXPECT_TRUE(IsOk(Poll(unread)));
}

TEST_F(DispatcherStateTest, ClientThatNeverReadDoesNotKeepOthersPipelinesAlive) {
  Beat("a");
  const Joined unread = Join("job", Policy::DYNAMIC);
  const Joined alone = Join("other", Policy::DYNAMIC);
  const Joined reader = Join("job", Policy::DYNAMIC);
  Must(Poll(reader));
  Release(reader);
  Pass(absl::Minutes(6));
  Pass(absl::Minutes(5));
  EXPECT_TRUE(IsDeleted(unread.new_tasks[0]));
  EXPECT_TRUE(Fails(Poll(unread), Code::kNotFound));
  EXPECT_TRUE(IsOk(Poll(alone)));
}

TEST_F(DispatcherStateTest, UnreadFeedlineClientLastsAsLongAsItsTrainer) {
  const int64_t epoch = Must(state_->Pin(EpochRequest(""), {})).epoch_id;
  Must(state_->AddClient(epoch, now_, /*trainer=*/7));
  state_->Unpin(epoch, now_);
  state_->trainers().OnCallOpened(7, now_);
  Pass(absl::Hours(24));
  state_->trainers().OnCallEnded(7, now_);
  Pass(absl::Minutes(5));
  EXPECT_EQ(state_->num_records(), 3);
  Pass(absl::Seconds(1));
  EXPECT_EQ(state_->num_records(), 0);
}

TEST_F(DispatcherStateTest, LargeGraphTravelsByReference) {
  Reset({}, std::string(size_t{2} << 20U, 'g'));
  Beat("a");
  EXPECT_TRUE(Join("").new_tasks[0].has_path());
}

TEST_F(DispatcherStateTest, TaskIdsWrapWithin32Bits) {
  Reset({.first_task_id = INT32_MAX});
  Beat("a");
  EXPECT_EQ(Join("").new_tasks[0].task_id(), INT32_MAX);
  EXPECT_EQ(Join("").new_tasks[0].task_id(), 1);
}

TEST_F(DispatcherStateTest, IdsFromAnEarlierRunNameTheRestartAndAreNotGivenOutAgain) {
  Beat("a");
  const Joined old = Join("job");
  const int64_t old_task = old.new_tasks[0].task_id();
  Reset({.first_id = 5000});
  Join("job");
  EXPECT_TRUE(Fails(Poll(old), Code::kNotFound, "dispatcher restarted"));
  const auto response = Beat("a", {old_task});
  EXPECT_THAT(response.tasks_to_delete(), ElementsAre(old_task));
  EXPECT_NE(response.new_tasks(0).task_id(), old_task);
}

TEST_F(DispatcherStateTest, RandomHistoriesLeaveOnlyTheNamedJobs) {
  for (unsigned seed = 1; seed <= 50; ++seed) {
    Reset({});
    std::minstd_rand random(seed);
    std::vector<Joined> clients = {Join("off"), Join("dynamic", Policy::DYNAMIC)};
    const auto try_join = [&](const wire::GetOrCreateIterationRequest& epoch, int64_t sources) {
      const auto pinned = state_->Pin(epoch, {sources});
      if (!pinned.ok()) {
        EXPECT_TRUE(Fails(pinned, Code::kFailedPrecondition, "garbage collected"));
        return;
      }
      clients.push_back(Admit(epoch, sources));
      state_->Unpin(pinned->epoch_id, now_);
    };
    for (int step = 0; step < 300; ++step) {
      const Joined& chosen = clients[random() % clients.size()];
      const auto ordinal = static_cast<int64_t>(random() % 4);
      switch (random() % 7) {
        case 0:
          try_join(EpochRequest(random() % 2 == 0 ? "" : "off", Policy::OFF, ordinal), 0);
          break;
        case 1:
          try_join(EpochRequest("dynamic", Policy::DYNAMIC, ordinal), 1);
          break;
        case 2:
          state_->ReleaseClient(chosen.client_id, now_).IgnoreError();
          break;
        case 3:
          Poll(chosen).IgnoreError();
          break;
        case 4:
          Pass(absl::Minutes(1));
          break;
        default:
          const auto response = Beat(std::to_string(random() % 3));
          for (const auto& task : response.new_tasks()) Complete({task.task_id()});
      }
    }
    for (const Joined& client : clients)
      state_->ReleaseClient(client.client_id, now_).IgnoreError();
    Pass(absl::Hours(1));
    ASSERT_EQ(state_->num_records(), 2) << seed;
  }
}

}  // namespace
}  // namespace feedline
