// What the status says of those who have gone, and of what went wrong.

#include <string>

#include "services/admin/status_text.h"
#include "services/dispatcher/state_fixture.h"

namespace feedline {
namespace {

class SurveyTest : public DispatcherStateTest {
 protected:
  using WorkerState = wire::WorkerStatus;

  wire::ClusterStatus Status() { return Digest(state_->TakeSurvey(/*watched=*/false, now_)); }

  Joined Read(const std::string& name, Policy::ShardingPolicy policy = Policy::OFF) {
    Joined client = Join(name, policy);
    Must(Poll(client));
    return client;
  }

  static wire::WorkerHeartbeatRequest Failing(int64_t epoch_id) {
    wire::WorkerHeartbeatRequest request = FeedlineWorker("a");
    auto& failure = *request.add_failures();
    failure.set_sequence(1);
    failure.set_iteration_id(epoch_id);
    failure.set_error("NOT_FOUND: \x1B/data/shard");
    return request;
  }
};

TEST_F(SurveyTest, WorkerWhoseConnectionClosesIsDownAtOnceAndUpWhenItCallsAgain) {
  Beat(FeedlineWorker("a"));
  Read("job");
  state_->OnConnectionClosed("a", 0);
  const wire::ClusterStatus down = Status();
  EXPECT_EQ(down.workers(0).state(), WorkerState::DISCONNECTED);
  EXPECT_EQ(down.totals().workers_present(), 0);
  EXPECT_EQ(down.jobs(0).verdict().summary(), "waiting for worker a, whose connection has closed");
  EXPECT_EQ(down.headline(), "The job is waiting for data");
  state_->OnConnectionOpened("a", 0);
  EXPECT_EQ(Status().workers(0).state(), WorkerState::PRESENT);
}

TEST_F(SurveyTest, WorkerIsSilentOnceAHeartbeatIsThreeSecondsLate) {
  Beat(FeedlineWorker("a"));
  now_ += absl::Seconds(8);
  EXPECT_EQ(Status().totals().workers_present(), 1);
  now_ += absl::Milliseconds(1);
  EXPECT_EQ(Status().totals().workers_silent(), 1);
}

TEST_F(SurveyTest, CrashLeavesATraceButARestartAfterLeavingDoesNot) {
  wire::WorkerHeartbeatRequest run = FeedlineWorker("a");
  Beat(run);
  run.set_intent(wire::WorkerHeartbeatRequest::LEAVE);
  Beat(run);
  run.clear_intent();
  run.set_worker_uid(1);
  Beat(run);
  EXPECT_EQ(Status().workers(0).restarts(), 0);

  Read("job");
  run.set_worker_uid(2);
  Beat(run);
  const wire::ClusterStatus status = Status();
  EXPECT_EQ(status.totals().worker_restarts(), 1);
  EXPECT_THAT(StatusAsText(status),
              testing::AllOf(testing::HasSubstr("1 restart, 1 unsharded epoch interrupted"),
                             testing::HasSubstr("restarted without having left")));
}

TEST_F(SurveyTest, SilentTrainerIsGoneUntilItSpeaksAndItsEpochEndsAsAbandoned) {
  Beat("a");
  const Joined client = Read("");
  now_ += absl::Seconds(5);
  EXPECT_EQ(Status().totals().trainers(), 1);
  now_ += absl::Milliseconds(1);
  const wire::ClusterStatus status = Status();
  EXPECT_EQ(status.totals().trainers(), 0);
  EXPECT_EQ(status.jobs(0).verdict().summary(), "no trainer is reading: 1 stopped without leaving");
  Must(Poll(client));
  EXPECT_EQ(Status().totals().trainers_gone(), 0);
  Pass(absl::Hours(1));
  EXPECT_EQ(Status().ended_epochs(0).outcome(), wire::EndedEpoch::ABANDONED);
}

TEST_F(SurveyTest, TrainerWhoseHeartbeatIsHeldIsNotGone) {
  Beat("a");
  wire::ClientHeartbeatRequest request;
  const Joined client = Join("");
  request.set_iteration_client_id(client.client_id);
  request.set_known_edition(Must(Poll(client)).edition());
  state_->HearPace(request, now_);
  ASSERT_TRUE(state_->HoldHeartbeat(request, now_).has_value());
  now_ += DispatcherState::kLongestWaitForNews + absl::Seconds(1);
  EXPECT_EQ(Status().totals().trainers(), 1);
}

TEST_F(SurveyTest, ErrorIsKeptOnceWhetherItIsHeardBeforeOrAfterItsTrainerLeaves) {
  for (const bool leaves_first : {false, true}) {
    Reset({});
    Beat(FeedlineWorker("a"));
    const Joined client = Read("");
    if (leaves_first) Release(client);
    for (int repeat = 0; repeat < 2; ++repeat) Beat(Failing(client.epoch_id));
    if (!leaves_first) Release(client);
    Pass(absl::Hours(1));
    const wire::ClusterStatus status = Status();
    ASSERT_EQ(status.ended_epochs_size(), 1);
    EXPECT_EQ(status.ended_epochs(0).outcome(), wire::EndedEpoch::FAILED);
    EXPECT_EQ(status.ended_epochs(0).error(), "NOT_FOUND:  /data/shard");
    EXPECT_EQ(status.totals().failed_epochs(), 1);
    EXPECT_EQ(status.headline(), "The last epoch failed");
  }
}

TEST_F(SurveyTest, DeathsInManyJobsPushNoWorkersLossesOut) {
  const std::string workers[] = {"a", "b", "c", "d"};
  for (const std::string& worker : workers) Beat(FeedlineWorker(worker));
  for (int job = 0; job < 7; ++job) Read(absl::StrCat("job", job));
  for (const std::string& worker : workers) Kill(worker);
  const wire::ClusterStatus status = Status();
  EXPECT_EQ(status.warnings_omitted(), 0);
  EXPECT_THAT(status.warnings(1).text(), testing::StartsWith("Worker a is presumed dead, so"));
  EXPECT_EQ(status.warnings(1).count(), 7);
  EXPECT_THAT(status.warnings(1).earlier(0), testing::HasSubstr("job0"));
  for (const WorkerState& worker : status.workers()) EXPECT_EQ(worker.loss().copies_broken(), 7);
}

TEST_F(SurveyTest, WorkerThatDiedBeforeARestartHasNoHeartbeatAfterIt) {
  Reset({.stored = true});
  Beat(FeedlineWorker("a"));
  Kill("a");
  Restart({});
  const WorkerState worker = Status().workers(0);
  EXPECT_EQ(worker.state(), WorkerState::PRESUMED_DEAD);
  EXPECT_FALSE(worker.has_seconds_since_heartbeat());
}

}  // namespace
}  // namespace feedline
