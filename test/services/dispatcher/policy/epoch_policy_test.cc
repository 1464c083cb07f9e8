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
    epoch_.record.set_num_split_sources(sharding == Mode::DYNAMIC ? 1 : 0);
    epoch_.record.set_fails_on_loss(true);
    policy_ = EpochKind::Of(job_, epoch_.record).make_policy(epoch_, workers_, context_);
    return *policy_;
  }

  TaskFate Interrupt(Interruption cause) { return policy_->OnTaskInterrupted(task_, cause, now_); }
  std::string Warnings() { return absl::StrJoin(std::exchange(context_.effects, {}).warnings, ""); }

  // Deals the only split of the source to the task.
  void DealSplit() {
    wire::GetSplitRequest request;
    request.set_task_id(task_.id);
    ASSERT_TRUE(IsOk(policy_->splits()->GetSplit(request, {}, now_)));
    policy_->splits()->OnFetched(
        0, {.splits = {"s"}, .then = SplitDealer::Fetched::Then::kEndOfPass}, now_);
    ASSERT_EQ(Must(context_.effects.split_answers.back().result).split(), "s");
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

TEST_F(EpochPolicyTest, TaskThatLeavesWithASplitFailsEvenACoordinatedEpoch) {
  for (const int consumers : {0, 2}) {
    EpochPolicy& policy = Begin(Mode::DYNAMIC, consumers);
    DealSplit();
    Interrupt(Interruption::kRestarted);
    EXPECT_TRUE(Fails(policy.failure(), Code::kDataLoss, "Worker a:1 has restarted"));
    EXPECT_EQ(policy.OnIdle(), NextStep::kWait);
  }
}

TEST_F(EpochPolicyTest, CacheGoesOnWithoutATasksSplits) {
  EpochPolicy& policy = Begin(Mode::DYNAMIC);
  job_.spec.set_use_cross_trainer_cache(true);
  DealSplit();
  Interrupt(Interruption::kLeft);
  EXPECT_TRUE(IsOk(policy.failure()));
  EXPECT_THAT(Warnings(), HasSubstr("may be lost"));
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
