#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "services/dispatcher/state_fixture.h"

namespace feedline {
namespace {

using Report = wire::TaskReport;

// Two Feedline workers in a dynamically sharded epoch, whose splits are "0" to "99".
class LeaseTest : public DispatcherStateTest {
 protected:
  void Begin(int64_t sources = 1) {
    metadata_.set_cardinality(100);
    Reset({.stored = true});
    Beat(FeedlineWorker("a"));
    Beat(FeedlineWorker("b"));
    client_ = Admit(EpochRequest("job", Policy::DYNAMIC), sources);
    a_ = client_.new_tasks[0].task_id();
    b_ = client_.new_tasks[1].task_id();
  }

  absl::StatusOr<wire::LeaseSplitsResponse> Ask(int64_t task, int64_t count, int64_t previous,
                                                int64_t served = 0) {
    wire::LeaseSplitsRequest request;
    request.set_task_id(task);
    request.set_count(count);
    request.set_previous_lease(previous);
    request.set_elements_served(served);
    state_->LeaseSplits(request, {}, now_);
    Effects effects = state_->TakeEffects();
    for (const Effects::SplitFetch& fetch : effects.fetches) {
      SplitDealer::Fetched all{.size = 100, .then = SplitDealer::Fetched::Then::kEndOfPass};
      for (int64_t i = fetch.order.skip; i < 100; ++i) all.splits.push_back(std::to_string(i));
      state_->SplitsOf(fetch.epoch_id)->OnFetched(fetch.source, all, now_);
    }
    return (effects.split_answers.empty() ? state_->TakeEffects() : effects)
        .split_answers.at(0)
        .result;
  }

  // Takes the task's next lease, and returns its splits.
  std::string Lease(int64_t task, int64_t count, int64_t served = 0) {
    const wire::LeaseSplitsResponse lease = Must(Ask(task, count, last_lease_[task], served));
    if (!lease.splits().empty()) last_lease_[task] = lease.lease_id();
    return lease.revoked() ? "revoked" : absl::StrJoin(lease.splits(), " ");
  }

  void RunDry(int64_t task) {
    while (!Lease(task, 100).empty()) {
    }
  }

  // Returns whether the task is still the worker's.
  bool Tell(int64_t task, Report::Event event, int64_t used = 100, bool ran_dry = false) {
    Report report;
    report.set_task_id(task);
    report.set_event(event);
    report.set_ran_dry(ran_dry);
    report.add_leases()->set_lease_id(last_lease_[task]);
    report.mutable_leases(0)->set_used(used);
    return !Must(state_->ReportTask(report, now_)).revoked();
  }

  bool Finished() { return Must(Poll(client_)).iteration_finished(); }

  Joined client_;
  int64_t a_ = 0;
  int64_t b_ = 0;
  std::map<int64_t, int64_t> last_lease_;
};

TEST_F(LeaseTest, CanBeAskedForAgainEvenAfterARestart) {
  Begin();
  EXPECT_EQ(Lease(a_, 3), "0 1 2");
  Restart({});
  last_lease_.clear();
  EXPECT_EQ(Lease(a_, 5), "0 1 2");
  EXPECT_EQ(Lease(b_, 1), "3");
  EXPECT_EQ(Lease(a_, 2), "4 5");
  EXPECT_TRUE(Must(Ask(a_, 1, 0)).revoked());
}

TEST_F(LeaseTest, IsAFairShareOfWhatIsLeftAndASingleSplitInAZip) {
  Begin();
  EXPECT_EQ(Must(Ask(a_, INT64_MAX, 0)).splits_size(), 100 / 8);
  EXPECT_TRUE(Fails(Ask(b_, 0, 0), Code::kInvalidArgument, "count is 0"));
  Begin(/*sources=*/2);
  EXPECT_EQ(Lease(a_, 50), "0");
}

TEST_F(LeaseTest, SplitsGivenBackAfterTheOthersEndedGetAFreshTask) {
  Begin();
  Lease(a_, 3);
  RunDry(b_);
  Tell(b_, Report::ENDED, 100, /*ran_dry=*/true);
  Tell(a_, Report::FLUSHED, 1);
  const std::vector<wire::TaskDef> fresh = state_->TakeEffects().new_tasks;
  ASSERT_EQ(fresh.size(), 1);
  EXPECT_EQ(fresh[0].worker_address(), "b");
  EXPECT_FALSE(Finished());
  EXPECT_EQ(Lease(fresh[0].task_id(), 9), "1 2");
  Tell(fresh[0].task_id(), Report::ENDED, 2, /*ran_dry=*/true);
  EXPECT_TRUE(Finished());
}

TEST_F(LeaseTest, PipelinesThatStopEarlyEndTheEpoch) {
  Begin();
  for (const int64_t task : {a_, b_}) {
    Lease(task, 5);
    Tell(task, Report::ENDED, 2);
  }
  EXPECT_TRUE(Finished());
  wire::GetSplitRequest late;
  late.set_iteration_id(client_.epoch_id);
  state_->GetSplit(late, {}, now_);
  EXPECT_EQ(Must(state_->TakeEffects().split_answers.at(0).result).splits_size(), 0);
}

TEST_F(LeaseTest, LeaseThatNeverArrivedIsTakenBackWhole) {
  Begin();
  Must(Ask(a_, 2, 0));
  Tell(a_, Report::TAKES_NO_MORE, 0);
  EXPECT_EQ(Lease(a_, 1), "revoked");
  EXPECT_EQ(Lease(b_, 2), "0 1");
}

TEST_F(LeaseTest, DeadWorkerThatServedNothingLosesNothingAndIsFencedOff) {
  Begin();
  Lease(a_, 2);
  Lease(a_, 1);
  Kill("a");
  EXPECT_THAT(Warnings(), testing::Not(testing::HasSubstr("lost")));
  EXPECT_EQ(Lease(b_, 3), "0 1 2");
  const auto back = Beat(FeedlineWorker("a", {a_}));
  EXPECT_THAT(back.tasks_to_delete(), testing::ElementsAre(a_));
  EXPECT_EQ(back.new_tasks_size(), 1);
  EXPECT_FALSE(Tell(a_, Report::ABOUT_TO_SERVE));
}

TEST_F(LeaseTest, DeadWorkerThatServedIsCountedAndGoesOnIfItWasAlive) {
  Begin();
  Lease(a_, 8);
  ASSERT_TRUE(Tell(a_, Report::ABOUT_TO_SERVE));
  Lease(a_, 2, /*served=*/7);
  Kill("a");
  EXPECT_THAT(Warnings(), testing::HasSubstr("up to 4 splits of epoch 0 of job 'job' may be lost"));
  EXPECT_EQ(Lease(b_, 1), "10");
  EXPECT_TRUE(Fails(Ask(a_, 1, last_lease_[a_]), Code::kUnavailable));
  EXPECT_EQ(Beat(FeedlineWorker("a", {a_})).tasks_to_delete_size(), 0);
  EXPECT_EQ(Lease(a_, 1), "11");
}

TEST_F(LeaseTest, EpochWithNoWorkerWaitsOnlyIfSplitsAreLeft) {
  for (const bool all_dealt : {false, true}) {
    last_lease_.clear();
    Begin();
    Tell(a_, Report::ABOUT_TO_SERVE);
    all_dealt ? RunDry(a_) : void(Lease(a_, 1));
    Kill("a");
    Kill("b");
    EXPECT_EQ(Finished(), all_dealt);
    EXPECT_EQ(Beat(FeedlineWorker("c")).new_tasks_size(), all_dealt ? 0 : 1);
  }
}

}  // namespace
}  // namespace feedline
