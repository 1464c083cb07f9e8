#include <string>
#include <vector>

#include "services/dispatcher/state_fixture.h"

namespace feedline {
namespace {

class LivenessTest : public DispatcherStateTest {
 protected:
  // Ticks until a probe is due, and returns how long that took.
  absl::Duration SilenceUntilProbe() {
    const absl::Time start = now_;
    while (state_->Tick(now_ += absl::Milliseconds(500)).empty()) {
    }
    return now_ - start - absl::Milliseconds(500);
  }

  void BeatEvery(absl::Duration interval, const std::string& worker) {
    for (int i = 0; i < 3; ++i) {
      for (const absl::Time next = now_ + interval; now_ < next;)
        state_->Tick(now_ += absl::Milliseconds(100));
      Beat(worker);
    }
  }
};

TEST_F(LivenessTest, SilenceMustOutlastTheTimeoutThreeHeartbeatsAndFiveSeconds) {
  const auto silence = [this](absl::Duration timeout, absl::Duration interval) {
    Reset({.worker_timeout = timeout});
    BeatEvery(interval, "a");
    return SilenceUntilProbe();
  };
  EXPECT_EQ(silence(absl::Milliseconds(1), absl::Milliseconds(100)), absl::Seconds(5));
  EXPECT_EQ(silence(absl::Milliseconds(1), absl::Seconds(4)), absl::Seconds(12));
  EXPECT_EQ(silence(absl::Seconds(20), absl::Seconds(4)), absl::Seconds(20));
}

TEST_F(LivenessTest, WorkerThatAnswersTheProbeKeepsItsTask) {
  Beat("a");
  const Joined client = Join("");
  EXPECT_EQ(SilenceUntilProbe(), absl::Seconds(90));
  state_->OnProbed("a", absl::OkStatus(), now_);
  EXPECT_EQ(Must(Poll(client)).task_info_size(), 1);
  EXPECT_EQ(SilenceUntilProbe(), absl::Seconds(90));
}

TEST_F(LivenessTest, DispatchersOwnPauseCountsAgainstNobody) {
  Beat(FeedlineWorker("a"));
  const Joined client = Join("");
  Must(Poll(client));
  SilenceUntilProbe();
  state_->OnProbed("a", absl::UnavailableError(""), now_ += absl::Hours(1));
  Pass(absl::ZeroDuration());
  EXPECT_EQ(Must(Poll(client)).task_info_size(), 1);
  EXPECT_EQ(SilenceUntilProbe(), absl::Seconds(15));
}

TEST_F(LivenessTest, UnshardedEpochEndsWithoutADeadWorkerButNotWithoutAny) {
  Beat("a");
  Beat("b");
  const Joined two = Join("two");
  const Joined none = Join("none");
  Complete({two.new_tasks[0].task_id()});
  Kill("b");
  EXPECT_TRUE(Must(Poll(two)).iteration_finished());
  EXPECT_EQ(Join("later").new_tasks.size(), 1);
  Kill("a");
  EXPECT_FALSE(Must(Poll(none)).iteration_finished());
  EXPECT_EQ(Must(Poll(none)).task_info_size(), 0);
  EXPECT_EQ(Beat("a", {none.new_tasks[0].task_id()}).tasks_to_delete_size(), 0);
  EXPECT_EQ(Must(Poll(none)).task_info(0).task_id(), none.new_tasks[0].task_id());
}

TEST_F(LivenessTest, RestartedWorkerReplaysUnderANewIdAndItsOldRunIsIgnored) {
  Beat(FeedlineWorker("a"));
  const Joined client = Join("");
  wire::WorkerHeartbeatRequest restarted = FeedlineWorker("a");
  restarted.set_worker_uid(1);
  const int64_t replay = Beat(restarted).new_tasks(0).task_id();
  EXPECT_NE(replay, client.new_tasks[0].task_id());
  EXPECT_TRUE(Fails(state_->WorkerHeartbeat(FeedlineWorker("a"), now_), Code::kUnavailable));
  EXPECT_EQ(Must(Poll(client)).task_info(0).task_id(), replay);
}

TEST_F(LivenessTest, StaticShardWaitsForAReplacementWhichSkipsWhatWasFinished) {
  Reset({.worker_addresses = {"a", "b"}});
  Beat("a:1");
  Beat("b:1");
  const Joined waiting = Join("waiting", Policy::DATA);
  const Joined other = Join("other", Policy::DATA);
  Complete({waiting.new_tasks[0].task_id(), other.new_tasks[1].task_id()});
  Kill("b:1");
  EXPECT_THAT(Warnings(),
              testing::HasSubstr("Shard 1 of epoch 0 of job 'waiting' waits for a replacement"));
  EXPECT_FALSE(Must(Poll(waiting)).iteration_finished());

  const auto tasks = Beat("b:2").new_tasks();
  ASSERT_EQ(tasks.size(), 1);
  EXPECT_EQ(tasks[0].worker_index(), 1);
  Complete({tasks[0].task_id()});
  EXPECT_TRUE(Must(Poll(waiting)).iteration_finished());
  EXPECT_TRUE(
      Fails(state_->WorkerHeartbeat(FeedlineWorker("b:1"), now_), Code::kFailedPrecondition));
}

TEST_F(LivenessTest, DelayedHeartbeatDoesNotBringBackAWorkerThatLeft) {
  wire::WorkerHeartbeatRequest last = FeedlineWorker("a");
  Beat(last);
  last.set_intent(wire::WorkerHeartbeatRequest::LEAVE);
  Beat(last);
  Beat(FeedlineWorker("a"));
  EXPECT_EQ(state_->workers().present(), 0);
  Pass(absl::Hours(1));
  EXPECT_THAT(state_->workers().all(), testing::IsEmpty());
}

TEST_F(LivenessTest, IdleTimeRunsOnlyAfterTheLastTrainerHasLeft) {
  EXPECT_EQ(state_->IdleTime(now_ += absl::Hours(1)), absl::ZeroDuration());
  const Joined polite = Join("");
  const Joined killed = Join("");
  Must(Poll(killed));
  EXPECT_EQ(state_->IdleTime(now_ + absl::Hours(1)), absl::ZeroDuration());
  EXPECT_EQ(state_->IdleTime(now_ + absl::Hours(3)), absl::Hours(2));
  Release(polite);
  EXPECT_EQ(state_->IdleTime(now_ + absl::Minutes(6)), absl::Minutes(1));
}

TEST_F(LivenessTest, RosterMayChangeAtARestartOnlyBetweenEpochs) {
  Reset({.stored = true, .worker_addresses = {"a"}});
  Beat("a:1");
  const Joined client = Join("job");
  EXPECT_TRUE(Fails(DispatcherState({.worker_addresses = {"b"}}).Restore(Disk(), now_),
                    Code::kFailedPrecondition, "began with another list"));
  Complete({client.new_tasks[0].task_id()});
  Restart({.worker_addresses = {"b"}});
  EXPECT_TRUE(Must(Poll(client)).iteration_finished());
  EXPECT_EQ(state_->workers().present(), 0);
}

}  // namespace
}  // namespace feedline
