#include "services/dispatcher/policy/epoch_policy.h"

#include "absl/strings/str_join.h"
#include "support/testing.h"

namespace feedline {
namespace {

using testing::HasSubstr;
using Mode = wire::ProcessingModeDef;

// Drives one policy with nothing around it but its epoch's view, one worker and one task.
class EpochPolicyTest : public testing::Test {
 protected:
  EpochPolicyTest() {
    wire::WorkerHeartbeatRequest heartbeat;
    heartbeat.set_worker_address("a:1");
    heartbeat.set_is_feedline(true);
    task_.worker = Must(workers_.Admit(heartbeat)).worker;
    workers_.Describe(*task_.worker, heartbeat);
    workers_.SetPresence(*task_.worker, stored::Worker::PRESENT);
    job_.dataset = std::make_shared<RegisteredDataset>();
  }

  EpochPolicy& Begin(Mode::ShardingPolicy sharding, int consumers = 0) {
    job_.spec.Clear();
    job_.spec.mutable_processing_mode_def()->set_sharding_policy(sharding);
    if (consumers > 0) job_.spec.set_num_consumers(consumers);
    epoch_ = {.job = &job_, .tasks = {task_.id}};
    epoch_.record.set_read(true);
    epoch_.record.set_num_split_sources(EpochKind::Of(job_).needs_split_sources ? 1 : 0);
    policy_ = EpochKind::Of(job_).make_policy(epoch_, workers_, context_);
    return *policy_;
  }

  TaskFate Interrupt(Interruption cause) { return policy_->OnTaskInterrupted(task_, cause, now_); }
  std::string Warnings() { return absl::StrJoin(std::exchange(context_.effects, {}).warnings, ""); }

  // Leases the only split of the source to the task.
  void Lease() {
    wire::LeaseSplitsRequest request;
    request.set_count(1);
    epoch_.unfinished_tasks = 1;
    ASSERT_TRUE(IsOk(policy_->splits()->LeaseSplits(task_, request, {}, now_)));
    policy_->splits()->OnFetched(
        0, {.splits = {"s"}, .then = SplitDealer::Fetched::Then::kEndOfPass}, now_);
    ASSERT_EQ(Must(context_.effects.split_answers.back().result).splits_size(), 1);
  }

  StateContext context_;
  WorkerTable workers_{context_, {"a", "b"}};
  Job job_;
  EpochView epoch_;
  TaskView task_{.id = 7};
  std::unique_ptr<EpochPolicy> policy_;
  absl::Time now_;
};

TEST_F(EpochPolicyTest, OnlyAStaticEpochCannotGoOnWithoutAWorker) {
  Begin(Mode::OFF);
  EXPECT_EQ(Interrupt(Interruption::kLeft), TaskFate::kWithdraw);
  EXPECT_THAT(Warnings(), HasSubstr("the rest of its copy"));
  Begin(Mode::DYNAMIC);
  EXPECT_EQ(Interrupt(Interruption::kLeft), TaskFate::kWithdraw);
  EXPECT_EQ(Warnings(), "");
  Begin(Mode::FILE);
  EXPECT_EQ(Interrupt(Interruption::kLeft), TaskFate::kKeep);
  EXPECT_THAT(Warnings(), HasSubstr("Shard 0 of epoch 0"));
  EXPECT_EQ(Interrupt(Interruption::kReplaced), TaskFate::kReplay);
}

TEST_F(EpochPolicyTest, StaticEpochEndsOnlyWhenEveryShardHasFinished) {
  EpochPolicy& policy = Begin(Mode::DATA);
  epoch_.record.set_some_task_ended(true);
  EXPECT_EQ(policy.OnIdle(), NextStep::kWait);
  EXPECT_THAT(Warnings(), HasSubstr("1 of the 2 shards"));
  epoch_.tasks.push_back(8);
  epoch_.unfinished_tasks = epoch_.suspended_tasks = 1;
  EXPECT_EQ(policy.OnIdle(), NextStep::kWait);
  epoch_.unfinished_tasks = epoch_.suspended_tasks = 0;
  EXPECT_EQ(policy.OnIdle(), NextStep::kFinish);
}

TEST_F(EpochPolicyTest, OnlyADynamicTaskIsFinishedByAFlush) {
  for (const int consumers : {0, 2}) {
    for (const auto sharding : {Mode::OFF, Mode::DATA, Mode::DYNAMIC}) {
      Begin(sharding, consumers);
      EXPECT_EQ(Interrupt(Interruption::kFlushed) == TaskFate::kFinish, sharding == Mode::DYNAMIC);
    }
  }
}

TEST_F(EpochPolicyTest, DynamicTaskThatServedNothingGivesItsSplitsToFreshTasks) {
  EpochPolicy& policy = Begin(Mode::DYNAMIC);
  Lease();
  EXPECT_EQ(Interrupt(Interruption::kLeft), TaskFate::kWithdraw);
  EXPECT_EQ(context_.splits.returned(), 1);
  EXPECT_EQ(context_.splits.lost(), 0);
  EXPECT_EQ(policy.OnIdle(), NextStep::kGiveEachWorkerAFreshTask);
}

TEST_F(EpochPolicyTest, CoordinatedDynamicTaskNeverHasItsSplitsTakenBack) {
  Begin(Mode::DYNAMIC, 2);
  Lease();
  EXPECT_EQ(Interrupt(Interruption::kRestarted), TaskFate::kKeep);
  EXPECT_EQ(context_.splits.returned(), 0);
  EXPECT_EQ(context_.splits.lost(), 1);
}

TEST_F(EpochPolicyTest, CoordinatedTaskLeavesOnlyByVoteUnderEverySharding) {
  using enum Interruption;
  for (const auto sharding : {Mode::OFF, Mode::DATA, Mode::DYNAMIC}) {
    EpochPolicy& policy = Begin(sharding, 2);
    for (const Interruption cause :
         {kPresumedDead, kLeft, kRestarted, kReplaced, kMissing, kDeclined, kAbandoned})
      EXPECT_EQ(Interrupt(cause), TaskFate::kKeep) << sharding << " " << static_cast<int>(cause);
    EXPECT_EQ(Interrupt(kVotedOut), TaskFate::kErase);
    epoch_.record.set_some_task_ended(true);
    EXPECT_EQ(policy.OnIdle(), NextStep::kWait);
    // No consumer has seen the list yet.
    epoch_.record.set_read(false);
    EXPECT_EQ(Interrupt(kLeft), TaskFate::kErase);
  }
}

TEST_F(EpochPolicyTest, CoordinatedStaticTaskCarriesItsShardAndItsConsumers) {
  wire::TaskDef definition;
  Begin(Mode::DATA, 3).DescribeTask(task_, definition);
  EXPECT_EQ(definition.num_workers(), 2);
  EXPECT_EQ(definition.num_consumers(), 3);
}

}  // namespace
}  // namespace feedline
