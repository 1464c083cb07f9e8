// A worker that sends heartbeats, but that no trainer can dial.

#include "services/dispatcher/state_fixture.h"

namespace feedline {
namespace {

class UnreadTaskTest : public DispatcherStateTest {
 protected:
  // The good worker's task has ended, and the other has not been read.
  void Begin(Policy::ShardingPolicy policy) {
    Beat(FeedlineWorker("bad"));
    Beat(FeedlineWorker("good"));
    client_ = Join("", policy);
    Must(Poll(client_));
    wire::TaskReport report;
    report.set_task_id(client_.new_tasks[1].task_id());
    report.set_event(wire::TaskReport::ENDED);
    Must(state_->ReportTask(report, now_));
  }

  void Run(int seconds, bool unread, const absl::Status& probe) {
    for (int second = 0; second < seconds; ++second) {
      auto heartbeat = FeedlineWorker("bad", {client_.new_tasks[0].task_id()});
      heartbeat.add_active_tasks()->set_task_id(client_.new_tasks[0].task_id());
      heartbeat.mutable_active_tasks(0)->set_unread(unread);
      Beat(heartbeat);
      Beat(FeedlineWorker("good"));
      for (const std::string& address : state_->Tick(now_ += absl::Seconds(1)))
        state_->OnProbed(address, probe, now_);
    }
  }

  Joined client_;
};

TEST_F(UnreadTaskTest, DynamicEpochEndsWithoutIt) {
  Begin(Policy::DYNAMIC);
  Run(60, /*unread=*/false, absl::OkStatus());
  EXPECT_FALSE(Must(Poll(client_)).iteration_finished());
  Run(1, /*unread=*/true, absl::OkStatus());
  EXPECT_TRUE(Must(Poll(client_)).iteration_finished());
  EXPECT_THAT(Warnings(), testing::HasSubstr("No trainer has read from worker bad"));
}

TEST_F(UnreadTaskTest, OtherEpochsFailOnlyIfTheDispatcherCannotDialItEither) {
  Begin(Policy::OFF);
  Run(100, /*unread=*/true, absl::OkStatus());
  EXPECT_FALSE(Must(Poll(client_)).iteration_finished());
  Run(100, /*unread=*/true, absl::UnavailableError("refused"));
  EXPECT_TRUE(Fails(Poll(client_), Code::kFailedPrecondition, "Worker bad sends heartbeats"));
}

}  // namespace
}  // namespace feedline
