#include <string>
#include <vector>

#include "services/dispatcher/policy/epoch_units.h"
#include "services/dispatcher/state_fixture.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// The epoch has one unit, of ten records.
class UnitShardingTest : public DispatcherStateTest {
 protected:
  void SetUp() override { Reset({.stored = true}); }

  // With `split_sources`, TensorFlow's workers could run it too.
  Joined JoinUnits(int64_t split_sources = 0) {
    const UnitPlan plan{.inputs = {{.size = 10, .fixed_positions = 10}}};
    Joined joined{
        Must(state_->Pin(EpochRequest("job", Policy::DYNAMIC), {split_sources, ToWire(plan)}))};
    joined.client_id = Must(state_->AddClient(joined.epoch_id, now_)).iteration_client_id();
    state_->Unpin(joined.epoch_id, now_);
    return joined;
  }

  wire::TaskReportResponse Report(int64_t task, int64_t sequence, wire::TaskReport report = {}) {
    report.set_task_id(task);
    if (report.event() != wire::TaskReport::ENDED) report.set_event(wire::TaskReport::PROGRESS);
    report.mutable_units()->set_sequence(sequence);
    return Must(state_->ReportTask(report, now_));
  }

  wire::Unit TakeUnit(int64_t task) {
    wire::TaskReport report;
    report.mutable_units()->mutable_wish()->set_input(-1);
    return Report(task, 1, report).units().unit();
  }

  void EndWithNothing(int64_t task) {
    wire::TaskReport report;
    report.set_event(wire::TaskReport::ENDED);
    Report(task, 1, report);
  }

  // Workers a and b have tasks, and two readers know of them. The first task has read the unit.
  void BeginOnTwoWorkers() {
    Beat(FeedlineWorker("a"));
    Beat(FeedlineWorker("b"));
    first_ = JoinUnits();
    second_ = JoinUnits();
    Hear(first_);
    Hear(second_);
    holder_ = first_.new_tasks[0].task_id();
    other_ = first_.new_tasks[1].task_id();
    unit_ = TakeUnit(holder_).id();
    wire::TaskReport report;
    *report.mutable_units()->add_finished() = ToWire(UnitSummary{.unit = unit_, .records = 10});
    Report(holder_, 2, report);
  }

  // With `taken`, the reader claims that many records of the holder's.
  wire::ClientHeartbeatResponse Hear(const Joined& reader, std::optional<uint32_t> taken = {}) {
    wire::ClientHeartbeatRequest request;
    request.set_iteration_client_id(reader.client_id);
    request.set_keeps_labels(true);
    if (taken.has_value()) {
      wire::RecordClaim& claim = *request.add_claims();
      claim.set_task_id(holder_);
      if (*taken > 0) PackRuns({RecordRun{unit_, 0, *taken}}, *claim.mutable_runs());
    }
    return Must(Parsed<wire::ClientHeartbeatResponse>(state_->ClientHeartbeat(request, now_)));
  }

  // Worker b keeps sending heartbeats meanwhile.
  void Wait(absl::Duration time) {
    for (const absl::Time end = now_ + time; now_ < end;) {
      state_->Tick(now_ = std::min(now_ + absl::Seconds(1), end));
      Beat(FeedlineWorker("b"));
    }
  }

  Joined first_;
  Joined second_;
  int64_t holder_ = 0;
  int64_t other_ = 0;
  int64_t unit_ = 0;
};

TEST_F(UnitShardingTest, ADeadWorkersUnitWaitsForEveryReaderThatCouldHaveReadIt) {
  BeginOnTwoWorkers();
  Kill("a");
  EndWithNothing(other_);
  EXPECT_THAT(Hear(JoinUnits()).revoked_tasks(), IsEmpty());
  EXPECT_THAT(Hear(first_).revoked_tasks(), ElementsAre(holder_));
  EXPECT_THAT(Hear(first_, 4).revoked_tasks(), IsEmpty());
  EXPECT_THAT(Beat(FeedlineWorker("b")).new_tasks(), IsEmpty());
  EXPECT_THAT(Hear(second_, 0).forfeited_tasks(), IsEmpty());
  const wire::WorkerHeartbeatResponse news = Beat(FeedlineWorker("b"));
  ASSERT_EQ(news.new_tasks_size(), 1);
  EXPECT_THAT(TakeUnit(news.new_tasks(0).task_id()).skip(), ElementsAre(0, 4));
}

TEST_F(UnitShardingTest, ASilentReaderForfeitsAfterItsTimeAndHearsOfThatAfterARestart) {
  BeginOnTwoWorkers();
  Kill("a");
  EndWithNothing(other_);
  Hear(first_, 0);
  Wait(EpochUnits::kClaimPatience - absl::Milliseconds(1));
  EXPECT_THAT(Hear(second_).revoked_tasks(), ElementsAre(holder_));
  Wait(absl::Milliseconds(1));
  Restart({});
  EXPECT_THAT(Hear(second_).forfeited_tasks(), ElementsAre(holder_));
  EXPECT_THAT(Hear(first_).forfeited_tasks(), IsEmpty());
}

TEST_F(UnitShardingTest, NobodyForfeitsWhileATaskRunsOrWhileAllReadersAreSilent) {
  for (const bool all_silent : {false, true}) {
    SetUp();
    BeginOnTwoWorkers();
    Kill("a");
    if (all_silent) EndWithNothing(other_);
    if (!all_silent) Hear(first_, 0);
    Wait(absl::Minutes(1));
    EXPECT_THAT(Hear(second_).revoked_tasks(), ElementsAre(holder_));
  }
}

TEST_F(UnitShardingTest, AReaderWhoseClaimWasNotNeededForfeitsNothing) {
  BeginOnTwoWorkers();
  Kill("a");
  Hear(first_, 10);
  EndWithNothing(other_);
  const wire::ClientHeartbeatResponse news = Hear(second_);
  EXPECT_TRUE(news.iteration_finished());
  EXPECT_THAT(news.forfeited_tasks(), IsEmpty());
}

TEST_F(UnitShardingTest, ATaskThatResignsIsRevokedAndItsWorkerGetsAnother) {
  BeginOnTwoWorkers();
  wire::TaskReport report;
  report.mutable_units()->set_resigns(true);
  EXPECT_TRUE(Report(holder_, 3, report).revoked());
  EXPECT_THAT(Hear(first_).revoked_tasks(), ElementsAre(holder_));
  const wire::WorkerHeartbeatResponse news = Beat(FeedlineWorker("a", {holder_}));
  EXPECT_THAT(news.tasks_to_delete(), ElementsAre(holder_));
  EXPECT_EQ(news.new_tasks_size(), 1);
}

TEST_F(UnitShardingTest, AClosedConnectionHasAWorkerProbedAtOnceOnlyIfItHasUnits) {
  Beat(FeedlineWorker("a"));
  Join("unsharded");
  state_->OnConnectionClosed("a", /*worker_uid=*/0);
  EXPECT_THAT(state_->Tick(now_), IsEmpty());

  BeginOnTwoWorkers();
  state_->OnConnectionClosed("a", /*worker_uid=*/77);
  EXPECT_THAT(state_->Tick(now_), IsEmpty());
  for (const absl::Status& outcome : {absl::OkStatus(), absl::UnavailableError("")}) {
    state_->OnConnectionClosed("a", /*worker_uid=*/0);
    EXPECT_THAT(state_->Tick(now_), ElementsAre("a"));
    state_->OnProbed("a", outcome, now_);
    EXPECT_THAT(state_->Tick(now_), IsEmpty());
    EXPECT_EQ(Hear(first_).revoked_tasks_size(), outcome.ok() ? 0 : 1);
  }
}

TEST_F(UnitShardingTest, BesideTensorFlowsWorkersAnEpochHasSplitsIfItCan) {
  for (const int64_t split_sources : {0, 1}) {
    SetUp();
    Beat(FeedlineWorker("ours"));
    Beat("stock");
    const std::vector<wire::TaskDef> tasks = JoinUnits(split_sources).new_tasks;
    ASSERT_EQ(tasks.size(), 1 + split_sources);
    EXPECT_EQ(tasks[0].has_units(), split_sources == 0);
  }
}

TEST_F(UnitShardingTest, TheFirstWorkerToComeDecidesBetweenUnitsAndSplits) {
  JoinUnits(/*split_sources=*/1);
  EXPECT_TRUE(Beat(FeedlineWorker("ours")).new_tasks(0).has_units());
  Restart({});
  EXPECT_THAT(Beat("stock").new_tasks(), IsEmpty());

  SetUp();
  JoinUnits(/*split_sources=*/1);
  EXPECT_EQ(Beat("stock").new_tasks(0).num_split_providers(), 1);
  Restart({});
  const wire::TaskDef task = Beat(FeedlineWorker("ours")).new_tasks(0);
  EXPECT_FALSE(task.has_units());
  EXPECT_EQ(task.num_split_providers(), 1);
}

TEST_F(UnitShardingTest, WithOnlyTensorFlowsWorkersAnEpochThatNeedsUnitsIsAnError) {
  const Joined reader = JoinUnits();
  EXPECT_TRUE(IsOk(Poll(reader)));
  EXPECT_THAT(Beat("stock").new_tasks(), IsEmpty());
  EXPECT_TRUE(Fails(Poll(reader), Code::kFailedPrecondition, "Start a Feedline worker"));
  Beat(FeedlineWorker("ours"));
  EXPECT_EQ(Must(Poll(reader)).task_info_size(), 1);
}

}  // namespace
}  // namespace feedline
