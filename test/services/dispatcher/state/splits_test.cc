#include <map>
#include <string>
#include <vector>

#include "services/dispatcher/state_fixture.h"

namespace feedline {
namespace {

using Report = wire::TaskReport;

// The workers "a" and "b" in an epoch on splits, which are "0" to "9". "a" is Feedline's.
class SplitsTest : public DispatcherStateTest {
 protected:
  // The task id with which TensorFlow's workers ask.
  static constexpr int64_t kStock = 0;

  void Begin(bool b_is_stock = false, bool lenient = false) {
    metadata_.set_cardinality(10);
    Reset({.stored = true, .allow_differing_replay = lenient});
    received_.clear();
    Beat(FeedlineWorker("a"));
    b_is_stock ? Beat("b") : Beat(FeedlineWorker("b"));
    client_ = Join("job", Policy::DYNAMIC);
    a_ = client_.new_tasks[0].task_id();
    b_ = client_.new_tasks[1].task_id();
    Must(Poll(client_));
  }

  absl::StatusOr<wire::GetSplitResponse> Ask(int64_t task) {
    wire::GetSplitRequest request;
    request.set_iteration_id(client_.epoch_id);
    request.set_task_id(task);
    request.set_splits_received(received_[task]);
    state_->GetSplit(request, {}, now_);
    Effects effects = state_->TakeEffects();
    for (const Effects::SplitFetch& fetch : effects.fetches) {
      SplitDealer::Fetched all{.size = 10, .then = SplitDealer::Fetched::Then::kEndOfPass};
      for (int64_t i = fetch.order.skip; i < 10; ++i) all.splits.push_back(std::to_string(i));
      state_->SplitsOf(fetch.epoch_id)->OnFetched(fetch.source, all, now_);
    }
    return (effects.split_answers.empty() ? state_->TakeEffects() : effects)
        .split_answers.at(0)
        .result;
  }

  // The task's next split, or "end" or "revoked".
  std::string Take(int64_t task) {
    const wire::GetSplitResponse answer = Must(Ask(task));
    if (answer.revoked()) return "revoked";
    if (answer.end_of_splits()) return "end";
    ++received_[task];
    return answer.split();
  }

  std::string TakeRest(int64_t task) {
    std::string splits;
    for (std::string next = Take(task); next != "end"; next = Take(task)) splits += next;
    return splits;
  }

  void Tell(int64_t task, Report::Event event) {
    Report report;
    report.set_task_id(task);
    report.set_event(event);
    Must(state_->ReportTask(report, now_));
  }

  bool Finished() { return Must(Poll(client_)).iteration_finished(); }

  Joined client_;
  int64_t a_ = 0;
  int64_t b_ = 0;
  std::map<int64_t, int64_t> received_;
};

TEST_F(SplitsTest, SplitWhoseReplyWasLostIsSentAgainEvenAfterARestart) {
  Begin();
  EXPECT_EQ(Take(a_), "0");
  Must(Ask(a_));
  Restart({});
  EXPECT_EQ(Take(b_), "2");
  EXPECT_EQ(Take(a_), "1");
  EXPECT_EQ(Take(a_), "3");
  EXPECT_FALSE(Finished());
  received_[a_] = 9;
  EXPECT_TRUE(Fails(Ask(a_), Code::kDataLoss, "knows of 3"));
}

TEST_F(SplitsTest, DrainsLeaveTheRestToALaterWorker) {
  Begin();
  Take(a_);
  Tell(a_, Report::FLUSHED);
  Tell(b_, Report::ABANDONED);
  EXPECT_FALSE(Finished());
  const int64_t later = Beat(FeedlineWorker("c")).new_tasks(0).task_id();
  EXPECT_EQ(TakeRest(later), "123456789");
  Tell(later, Report::ENDED);
  EXPECT_TRUE(Finished());
  EXPECT_EQ(Take(kStock), "end");
}

TEST_F(SplitsTest, SplitTakenBackAfterTheOthersEndedGetsFreshTasks) {
  for (const bool wanted : {true, false}) {
    Begin(/*b_is_stock=*/true);
    const std::string unsent = Take(kStock);
    TakeRest(a_);
    Tell(a_, Report::ENDED);
    state_->SplitsOf(client_.epoch_id)->TakeBack(0, unsent, now_);
    Complete({b_});
    const std::vector<wire::TaskDef> fresh = state_->TakeEffects().new_tasks;
    ASSERT_EQ(fresh.size(), 2);
    EXPECT_FALSE(Finished());
    if (wanted) {
      EXPECT_EQ(TakeRest(fresh[0].task_id()), unsent);
    }
    Complete({fresh[0].task_id(), fresh[1].task_id()});
    EXPECT_TRUE(Finished());
    EXPECT_EQ(Warnings().empty(), wanted);
  }
}

TEST_F(SplitsTest, DeadWorkerThatTookNothingCostsNothingAndIsFencedOff) {
  Begin();
  Take(b_);
  Kill("a");
  EXPECT_FALSE(Finished());
  EXPECT_EQ(Take(a_), "revoked");
  EXPECT_EQ(Beat(FeedlineWorker("a", {a_})).new_tasks_size(), 1);
}

TEST_F(SplitsTest, DeathFailsTheEpochForGoodAndWakesItsReaders) {
  for (const bool stock : {false, true}) {
    Begin(stock);
    Take(stock ? kStock : b_);
    TakeRest(a_);
    Tell(a_, Report::ENDED);
    Kill("b");
    EXPECT_THAT(state_->TakeEffects().epochs_with_news, testing::Contains(client_.epoch_id));
    EXPECT_TRUE(Fails(Poll(client_), Code::kDataLoss, "Worker b is presumed dead"));
    Restart({});
    EXPECT_TRUE(Fails(Poll(client_), Code::kDataLoss, "allow_differing_replay"));
  }
}

TEST_F(SplitsTest, AbandonedTaskFailsTheEpoch) {
  Begin();
  Take(a_);
  Tell(a_, Report::ABANDONED);
  EXPECT_TRUE(Fails(Poll(client_), Code::kDataLoss, "Worker a stopped before"));
  EXPECT_EQ(state_->TakeSurvey(false, now_).status.totals().splits().lost(), 1);
}

TEST_F(SplitsTest, RestartFailsTheEpochOnlyIfAStockWorkerWasTakingSplits) {
  Begin(/*b_is_stock=*/true);
  Take(a_);
  Restart({});
  EXPECT_FALSE(Finished());
  Take(kStock);
  Restart({});
  EXPECT_TRUE(Fails(Poll(client_), Code::kDataLoss, "restarted while TensorFlow's worker b"));
}

TEST_F(SplitsTest, LenientEpochWarnsAndKeepsAWorkerThatWasAlive) {
  Begin(/*b_is_stock=*/false, /*lenient=*/true);
  Take(a_);
  Kill("a");
  EXPECT_THAT(Warnings(), testing::HasSubstr("records of epoch 0 of job 'job' may be lost"));
  EXPECT_EQ(Take(b_), "1");
  EXPECT_TRUE(Fails(Ask(a_), Code::kUnavailable));
  EXPECT_EQ(Beat(FeedlineWorker("a", {a_})).tasks_to_delete_size(), 0);
  EXPECT_EQ(Take(a_), "2");
}

TEST_F(SplitsTest, LenientEpochWithNoWorkerWaitsOnlyIfSplitsAreLeft) {
  for (const bool all_dealt : {false, true}) {
    Begin(/*b_is_stock=*/false, /*lenient=*/true);
    all_dealt ? TakeRest(a_) : Take(a_);
    Kill("a");
    Kill("b");
    EXPECT_EQ(Finished(), all_dealt);
    EXPECT_EQ(Beat(FeedlineWorker("c")).new_tasks_size(), all_dealt ? 0 : 1);
  }
}

TEST_F(SplitsTest, OldLeaseIsDealtAgainOnlyIfItsTaskCannotHaveServed) {
  Begin(/*b_is_stock=*/false, /*lenient=*/true);
  for (int i = 0; i < 6; ++i) Take(kStock);
  Disk();
  const auto store = [this](int64_t task, const std::string& splits, int64_t served) {
    stored::Record record;
    stored::OldLeaseHolder& holder = *record.mutable_old_lease_holder();
    holder.set_epoch_id(client_.epoch_id);
    holder.set_task_id(task);
    holder.set_taken(std::ssize(splits));
    holder.set_elements_served(served);
    holder.set_may_have_served(served > 0);
    disk_[ChangeLog::Key("holding", task)] =
        std::make_shared<std::string>(record.SerializeAsString());
    stored::ReturnedSplits& lease = *record.mutable_returned_splits();
    lease.set_id(served + 1);
    lease.set_epoch_id(client_.epoch_id);
    lease.set_leased_to(task);
    for (const char split : splits) lease.add_splits(std::string(1, split));
    disk_[ChangeLog::Key("lease", lease.id())] =
        std::make_shared<std::string>(record.SerializeAsString());
  };
  store(a_, "01", /*served=*/0);
  store(b_, "2345", /*served=*/2);
  Restart({});
  Restart({});
  EXPECT_EQ(TakeRest(a_), "016789");
  Complete({a_, b_});
  // One of the two elements may have been on its way to the trainer.
  EXPECT_THAT(Warnings(), testing::HasSubstr("up to 3 splits lost in all"));

  Report about_to_serve;
  about_to_serve.set_task_id(a_);
  EXPECT_TRUE(Fails(state_->ReportTask(about_to_serve, now_), Code::kInvalidArgument, "release"));
}

}  // namespace
}  // namespace feedline
