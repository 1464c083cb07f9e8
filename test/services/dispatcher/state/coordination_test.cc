#include <algorithm>
#include <map>
#include <optional>
#include <random>
#include <vector>

#include "services/dispatcher/state_fixture.h"

namespace feedline {
namespace {

// A stock consumer, as far as the dispatcher can tell.
struct Consumer {
  void Hear(const wire::ClientHeartbeatResponse& response) {
    if (!response.has_block_round()) {
      stop_before.reset();
    } else if (round < response.block_round()) {
      stop_before = response.block_round();
    }
    for (const wire::TaskInfo& task : response.task_info()) {
      if (starting_rounds.emplace(task.task_id(), task.starting_round()).second) {
        EXPECT_LE(round, task.starting_round()) << "heard of a task too late";
      }
    }
  }

  void Advance(int64_t rounds) {
    round = std::min(round + rounds, stop_before.value_or(INT64_MAX));
  }

  int64_t client_id = 0;
  int64_t round = 0;
  std::optional<int64_t> stop_before;
  std::map<int64_t, int64_t> starting_rounds;
};

class CoordinationTest : public DispatcherStateTest {
 protected:
  std::vector<Consumer> StartConsumers(int count) {
    auto job = JobRequest("rounds");
    job.set_num_consumers(count);
    wire::GetOrCreateIterationRequest epoch;
    epoch.set_job_id(Must(state_->GetOrCreateJob(job, now_)).job_id());
    std::vector<Consumer> consumers(count);
    for (Consumer& consumer : consumers) consumer.client_id = Admit(epoch, 0).client_id;
    return consumers;
  }

  wire::ClientHeartbeatResponse Send(const Consumer& consumer) {
    wire::ClientHeartbeatRequest request;
    request.set_iteration_client_id(consumer.client_id);
    request.set_current_round(consumer.round);
    if (consumer.stop_before.has_value()) request.set_blocked_round(*consumer.stop_before);
    return Must(Parsed<wire::ClientHeartbeatResponse>(state_->ClientHeartbeat(request, now_)));
  }

  void HeartbeatAll(std::vector<Consumer>& consumers, int times = 1) {
    for (int i = 0; i < times; ++i) {
      for (Consumer& consumer : consumers) consumer.Hear(Send(consumer));
    }
  }
};

TEST_F(CoordinationTest, NewWorkersJoinTogetherAfterOneVote) {
  Beat("a");
  std::vector<Consumer> consumers = StartConsumers(1);
  HeartbeatAll(consumers);
  consumers[0].Advance(500);
  EXPECT_EQ(Beat("b").new_tasks(0).num_consumers(), 1);
  Beat("c");
  HeartbeatAll(consumers);
  EXPECT_EQ(consumers[0].starting_rounds.size(), 1);
  HeartbeatAll(consumers);
  EXPECT_THAT(consumers[0].starting_rounds,
              testing::ElementsAre(testing::Pair(testing::_, 0), testing::Pair(testing::_, 502),
                                   testing::Pair(testing::_, 502)));
  EXPECT_FALSE(consumers[0].stop_before.has_value());
}

TEST_F(CoordinationTest, WorkerNeedsNoVoteBeforeTheFirstHeartbeat) {
  const std::vector<Consumer> consumers = StartConsumers(2);
  Beat("a");
  EXPECT_EQ(Send(consumers[0]).task_info_size(), 1);
}

TEST_F(CoordinationTest, RemovedWorkerGetsAFreshTaskAndCollectionTakesThatToo) {
  Beat("a");
  std::vector<Consumer> consumers = StartConsumers(1);
  const int64_t old_task = Send(consumers[0]).task_info(0).task_id();
  state_->RemoveTask(old_task, now_);
  const auto response = Beat("a", {old_task});
  EXPECT_THAT(response.tasks_to_delete(), testing::ElementsAre(old_task));
  ASSERT_EQ(response.new_tasks_size(), 1);
  EXPECT_EQ(Send(consumers[0]).task_info_size(), 0);

  Must(state_->ReleaseClient(consumers[0].client_id, now_));
  Pass(absl::Hours(1));
  EXPECT_TRUE(IsDeleted(response.new_tasks(0)));
  EXPECT_EQ(state_->num_records(), 1);
}

TEST_F(CoordinationTest, VoteThatLacksAConsumerIsLoggedOnce) {
  std::vector<Consumer> consumers = StartConsumers(3);
  consumers.pop_back();
  HeartbeatAll(consumers);
  Beat("a");
  state_->TakeEffects();
  for (int second = 0; second < 30; ++second, now_ += absl::Seconds(1)) HeartbeatAll(consumers);
  EXPECT_THAT(state_->TakeEffects().warnings,
              testing::ElementsAre(testing::HasSubstr("only 2 of its 3 consumers")));
}

TEST_F(CoordinationTest, CountsAndRoundsAreChecked) {
  auto job = JobRequest("rounds");
  job.set_num_consumers(0);
  EXPECT_TRUE(
      Fails(state_->GetOrCreateJob(job, now_), Code::kInvalidArgument, "num_consumers is 0"));
  wire::ClientHeartbeatRequest request;
  request.set_iteration_client_id(StartConsumers(1)[0].client_id);
  request.set_current_round(INT64_MAX);
  EXPECT_TRUE(Fails(state_->ClientHeartbeat(request, now_), Code::kInvalidArgument));
}

// Consumers run on while their heartbeats are in flight, and replies get lost.
TEST_F(CoordinationTest, ConsumersAlwaysAgreeOnStartingRoundsAndHearInTime) {
  for (unsigned seed = 1; seed <= 300; ++seed) {
    SCOPED_TRACE(seed);
    Reset({});
    std::minstd_rand random(seed);
    Beat("0");
    std::vector<Consumer> consumers = StartConsumers(1 + static_cast<int>(seed % 4));
    HeartbeatAll(consumers);
    size_t workers = 1;
    for (int step = 0; step < 200; ++step) {
      if (random() % 20 == 0) Beat(std::to_string(workers++));
      Consumer& consumer = consumers[random() % consumers.size()];
      const auto response = Send(consumer);
      consumer.Advance(static_cast<int64_t>(random() % 10));
      if (random() % 5 != 0) consumer.Hear(response);
      consumer.Advance(static_cast<int64_t>(random() % 100));
    }
    HeartbeatAll(consumers, 4);
    for (const Consumer& consumer : consumers) {
      ASSERT_EQ(consumer.starting_rounds.size(), workers);
      ASSERT_EQ(consumer.starting_rounds, consumers[0].starting_rounds);
      ASSERT_FALSE(consumer.stop_before.has_value());
    }
  }
}

}  // namespace
}  // namespace feedline
