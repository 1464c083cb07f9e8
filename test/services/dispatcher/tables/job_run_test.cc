// Who belongs to a named job's run, and who begins a new one.

#include <optional>
#include <string>

#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/dispatcher/state_fixture.h"

namespace feedline {
namespace {

class JobRunTest : public DispatcherStateTest {
 protected:
  // A Feedline trainer with one dataset object, both begun now.
  struct Trainer {
    uint64_t id = 0;
    absl::Time started;
    // False for feedline.read, and after the first epoch.
    bool has_new_dataset = true;
    std::string dataset_id = "data";
  };

  void SetUp() override {
    Reset({.stored = true});
    Beat("a");
  }

  Trainer Start() {
    now_ += absl::Seconds(1);
    state_->trainers().OnCallOpened(++trainers_, now_);
    return {trainers_, now_};
  }

  void Exit(const Trainer& trainer) {
    state_->trainers().OnCallEnded(trainer.id, now_ + TrainerTable::kAfterBreak);
  }

  // Asks until there is an answer. Of the trainers that are called meanwhile, `alive` answers.
  template <typename Ask>
  auto Patiently(const Ask& ask, uint64_t alive) {
    for (waited_ = {};; waited_ += absl::Milliseconds(500), now_ += absl::Milliseconds(500)) {
      auto answer = ask();
      if (!absl::IsAborted(answer.status())) return answer;
      for (const uint64_t called : state_->TakeEffects().roll_call) {
        state_->trainers().OnCallEnded(called, now_ + TrainerTable::kAfterRollCall);
        if (called == alive) state_->trainers().OnCallOpened(called, now_ + absl::Milliseconds(1));
      }
    }
  }

  absl::StatusOr<Joined> Enter(const wire::GetOrCreateJobRequest& job, int64_t ordinal,
                               uint64_t alive = 0) {
    FL_ASSIGN_OR_RETURN(
        const auto made,
        Patiently([&] { return state_->GetOrCreateJob(job, now_, waited_); }, alive));
    wire::GetOrCreateIterationRequest epoch;
    epoch.set_job_id(made.job_id());
    epoch.set_repetition(ordinal);
    epoch.set_trainer(job.origin().trainer());
    const auto admit = [&]() -> absl::StatusOr<DispatcherState::PinnedEpoch> {
      FL_RETURN_IF_ERROR(state_->AdmitToEpoch(epoch, now_, waited_).status());
      return state_->Pin(epoch, {});
    };
    Joined joined;
    FL_ASSIGN_OR_RETURN(static_cast<DispatcherState::PinnedEpoch&>(joined),
                        Patiently(admit, alive));
    joined.client_id =
        Must(state_->AddClient(joined.epoch_id, now_, epoch.trainer())).iteration_client_id();
    state_->Unpin(joined.epoch_id, now_);
    return joined;
  }

  absl::StatusOr<Joined> Open(Trainer& trainer, int64_t ordinal, uint64_t alive = 0) {
    now_ += absl::Seconds(1);
    auto job = JobRequest("train");
    job.set_dataset_id(trainer.dataset_id);
    wire::ReaderOrigin& origin = *job.mutable_origin();
    origin.set_trainer(trainer.id);
    origin.set_trainer_age(absl::ToInt64Microseconds(now_ - trainer.started));
    if (std::exchange(trainer.has_new_dataset, false)) origin.set_dataset_age(origin.trainer_age());
    origin.set_repetition(ordinal);
    return Enter(job, ordinal, alive);
  }

  // TensorFlow's `distribute` registers, and then opens epochs with that id.
  std::string Distribute(const std::string& graph = "graph") {
    now_ += absl::Seconds(1);
    return Register("", graph);
  }
  absl::StatusOr<Joined> OpenStock(const std::string& id, int64_t ordinal) {
    now_ += absl::Seconds(1);
    auto job = JobRequest(id == "data" ? "dataset_id=/data/train" : "train");
    job.set_dataset_id(id);
    return Enter(job, ordinal);
  }

  // Returns whether the epoch had any data.
  bool ReadToEnd(const absl::StatusOr<Joined>& opened) {
    const Joined client = Must(opened);
    const wire::ClientHeartbeatResponse news = Must(Poll(client));
    for (const wire::TaskInfo& task : news.task_info()) Complete({task.task_id()});
    Release(client);
    return !news.iteration_finished();
  }

  uint64_t trainers_ = 0;
  absl::Duration waited_;
};

TEST_F(JobRunTest, RestartedTrainerGetsEveryEpochAgainEvenAfterTheDispatcherRestarts) {
  for (const bool dispatcher_restarts : {false, false, true}) {
    if (dispatcher_restarts) Restart({});
    Trainer trainer = Start();
    for (const int64_t ordinal : {1, 2, 3}) EXPECT_TRUE(ReadToEnd(Open(trainer, ordinal)));
    Exit(trainer);
  }
}

TEST_F(JobRunTest, SlowRankOfALiveRunSeesItsEpochEnd) {
  Trainer made_in_time = Start();
  Trainer fast = Start();
  EXPECT_TRUE(ReadToEnd(Open(fast, 1)));
  EXPECT_FALSE(ReadToEnd(Open(made_in_time, 1)));
  Exit(made_in_time);

  Trainer started_late = Start();
  EXPECT_FALSE(ReadToEnd(Open(started_late, 1, /*alive=*/fast.id)));
  EXPECT_TRUE(ReadToEnd(Open(started_late, 2)));
  EXPECT_FALSE(ReadToEnd(Open(fast, 2)));
}

TEST_F(JobRunTest, ProcessThatReadLongAgoDoesNotMakeANewRunEmpty) {
  Trainer notebook = Start();
  ReadToEnd(Open(notebook, 1));
  now_ += JobRun::kLongestLateness;
  Trainer script = Start();
  EXPECT_TRUE(Fails(Open(script, 1, notebook.id), Code::kFailedPrecondition, "read before"));
}

TEST_F(JobRunTest, TrainerThatDoesNotAnswerIsReplacedAndThenGetsAnError) {
  Trainer frozen = Start();
  const Joined half_read = Must(Open(frozen, 1));
  Must(Poll(half_read));

  Trainer next = Start();
  EXPECT_NE(Must(Open(next, 1)).epoch_id, half_read.epoch_id);
  EXPECT_TRUE(IsDeleted(half_read.new_tasks[0]));
  EXPECT_TRUE(Fails(Poll(half_read), Code::kNotFound, "new run"));
  Restart({});
  EXPECT_TRUE(Fails(Open(frozen, 2), Code::kFailedPrecondition, "'train' was begun again"));
}

TEST_F(JobRunTest, OtherPipelineIsRefusedWhileTheRunLivesAndServedAfterIt) {
  Trainer first = Start();
  ReadToEnd(Open(first, 1));
  Trainer second = Start();
  second.dataset_id = Register("", "changed");
  EXPECT_TRUE(Fails(Open(second, 1, first.id), Code::kInvalidArgument, "another pipeline"));
  Exit(first);
  EXPECT_EQ(Must(Open(second, 1)).new_tasks[0].dataset_def().graph(), "changed");
}

TEST_F(JobRunTest, SurvivorGoesOnWithAnEpochButIsNotGivenAnEmptyOne) {
  Trainer survivor = Start();
  survivor.has_new_dataset = false;
  Trainer other = Start();
  ReadToEnd(Open(other, 1));
  const Joined half_read = Must(Open(other, 2));
  Exit(other);
  EXPECT_TRUE(Fails(Open(survivor, 1), Code::kFailedPrecondition, "has been read before"));
  EXPECT_EQ(Must(Open(survivor, 2)).epoch_id, half_read.epoch_id);
}

TEST_F(JobRunTest, NewDatasetObjectInTheSameProcessBeginsAgainOnlyIfItIsAlone) {
  Trainer notebook = Start();
  const auto make_again = [&] { notebook = {notebook.id, now_ += absl::Seconds(1)}; };
  ReadToEnd(Open(notebook, 1));
  make_again();
  EXPECT_TRUE(ReadToEnd(Open(notebook, 1)));

  Trainer partner = Start();
  EXPECT_TRUE(ReadToEnd(Open(partner, 2)));
  make_again();
  EXPECT_FALSE(ReadToEnd(Open(notebook, 2)));
  make_again();
  EXPECT_TRUE(Fails(Open(notebook, 1, partner.id), Code::kFailedPrecondition, "read before"));
}

TEST_F(JobRunTest, StockTrainerGetsAnErrorWhereARestartLooksLikeASlowRank) {
  const std::string fast = Distribute();
  const std::string slow = Distribute();
  EXPECT_TRUE(ReadToEnd(OpenStock(fast, 1)));
  EXPECT_FALSE(ReadToEnd(OpenStock(slow, 1)));

  const std::string again = Distribute();
  EXPECT_TRUE(Fails(OpenStock(again, 1), Code::kFailedPrecondition, "choose another job_name"));
  now_ += JobRun::kLongestSilence;
  EXPECT_TRUE(ReadToEnd(OpenStock(again, 1)));
  EXPECT_TRUE(Fails(OpenStock(fast, 2), Code::kFailedPrecondition, "begun again"));
  EXPECT_TRUE(ReadToEnd(OpenStock(Distribute("changed"), 1)));
}

TEST_F(JobRunTest, StockTrainerThatWasKilledIsFollowedByANewRun) {
  for (const bool by_id : {false, true}) {
    const auto id = [&] { return by_id ? "data" : Distribute(); };
    const std::string killed = id();
    for (const int64_t ordinal : {1, 2}) ReadToEnd(OpenStock(killed, ordinal));
    Must(Poll(Must(OpenStock(killed, 3))));
    EXPECT_TRUE(ReadToEnd(OpenStock(id(), 1)));
    EXPECT_TRUE(Fails(OpenStock(killed, 4), Code::kFailedPrecondition, "begun again"));
  }
}

TEST_F(JobRunTest, StockReaderByIdJoinsOnceAnotherIsHeardFrom) {
  const Joined reading = Must(OpenStock("data", 1));
  Must(Poll(reading));
  wire::GetOrCreateIterationRequest epoch = EpochRequest("dataset_id=/data/train");
  EXPECT_TRUE(Fails(state_->AdmitToEpoch(epoch, now_), Code::kAborted));
  IsHeld(reading, now_ += absl::Seconds(1));
  EXPECT_TRUE(IsOk(state_->AdmitToEpoch(epoch, now_, absl::Seconds(1))));
  EXPECT_EQ(Admit(epoch, 0).epoch_id, reading.epoch_id);
}

TEST_F(JobRunTest, RemovedJobBeginsAgain) {
  const std::string id = Distribute();
  ReadToEnd(OpenStock(id, 1));
  const Joined reading = Must(OpenStock(id, 2));
  const wire::Catalog::Job listed = state_->List(now_).jobs(0);
  EXPECT_EQ(std::tuple(listed.name(), listed.finished_epochs(), listed.readers()),
            std::tuple("train", 1, 1));

  wire::RemoveJobRequest request;
  request.set_name("train");
  EXPECT_TRUE(Fails(state_->RemoveJob(request, now_), Code::kFailedPrecondition, "has readers"));
  request.set_force(true);
  EXPECT_TRUE(IsOk(state_->RemoveJob(request, now_)));
  EXPECT_TRUE(Fails(Poll(reading), Code::kNotFound, "removed"));
  EXPECT_TRUE(Fails(state_->RemoveJob(request, now_), Code::kNotFound));
  EXPECT_TRUE(ReadToEnd(OpenStock(Distribute(), 1)));
}

TEST_F(JobRunTest, RecordsStayFlatOverManyRunsWithNewNamesAndPipelines) {
  const auto records_after = [this](size_t runs) {
    for (size_t run = 0; run < runs; ++run) {
      const Trainer trainer = Start();
      const std::string name = absl::StrCat(trainer.id);
      auto job = JobRequest(name);
      job.set_dataset_id(Register("", name, /*replace=*/false, /*temporary=*/true));
      job.mutable_origin()->set_trainer(trainer.id);
      ReadToEnd(Enter(job, 1));
      Exit(trainer);
    }
    Pass(absl::Minutes(1));
    Pass(absl::Minutes(5));
    return Disk().size();
  };
  const size_t settled = records_after(limits::kRestingJobs);
  EXPECT_EQ(records_after(200), settled);
  EXPECT_EQ(state_->datasets().size(), 1);
}

}  // namespace
}  // namespace feedline
