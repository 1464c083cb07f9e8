#include "services/dispatcher/policy/lane_sharding.h"

#include <utility>
#include <vector>

#include "services/dispatcher/state_fixture.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

class LaneShardingTest : public DispatcherStateTest {
 protected:
  void SetUp() override {
    Reset({.stored = true});
    Beat(FeedlineWorker("a"));
    Beat(FeedlineWorker("b"));
  }

  Joined JoinRanks(bool ordered = false) {
    wire::GetOrCreateIterationRequest request = EpochRequest("job", Policy::DYNAMIC);
    request.mutable_reading()->set_world_size(2);
    request.mutable_reading()->set_ordered(ordered);
    Joined joined{Must(state_->Pin(request, {0, ToWire(UnitPlan{.inputs = {{.size = 10}}})}))};
    joined.client_id = Must(state_->AddClient(joined.epoch_id, now_)).iteration_client_id();
    state_->Unpin(joined.epoch_id, now_);
    return joined;
  }

  absl::StatusOr<wire::LaneSchedule> Tell(const Joined& reader, int64_t rank, int64_t horizon,
                                          int64_t slow_task = 0) {
    wire::ClientHeartbeatRequest request;
    request.set_iteration_client_id(reader.client_id);
    request.mutable_rank()->set_rank(rank);
    request.mutable_rank()->set_wanted_horizon(horizon);
    request.mutable_rank()->set_slow_task(slow_task);
    const auto reply =
        Parsed<wire::ClientHeartbeatResponse>(state_->ClientHeartbeat(request, now_));
    if (!reply.ok()) return reply.status();
    return reply->schedule();
  }

  // Each change's step, and its number of lanes.
  using Changes = std::vector<std::pair<int64_t, int64_t>>;
  static Changes ChangesIn(const wire::LaneSchedule& schedule) {
    Changes changes;
    for (const auto& change : schedule.changes())
      changes.emplace_back(change.step(), change.lanes());
    return changes;
  }
};

TEST_F(LaneShardingTest, LanesChangeOnlyAtAStepThatNoRankHasBegunAndOutlastARestart) {
  const Joined first = JoinRanks();
  const Joined second = JoinRanks();
  Must(Tell(first, 0, 100));
  Beat(FeedlineWorker("c"));
  EXPECT_EQ(ChangesIn(Must(Tell(second, 1, 50))), (Changes{{0, 2}}));
  Must(Tell(first, 0, 200));
  Restart({});
  const wire::LaneSchedule schedule = Must(Tell(second, 1, 50));
  EXPECT_EQ(ChangesIn(schedule), (Changes{{0, 2}, {100, 3}}));
  EXPECT_EQ(schedule.horizon(), 200);
}

TEST_F(LaneShardingTest, AnOrderedEpochsLanesDoNotFollowTheWorkers) {
  const Joined reader = JoinRanks(/*ordered=*/true);
  Must(Tell(reader, 0, 100));
  Kill("a");
  EXPECT_EQ(ChangesIn(Must(Tell(reader, 0, 200))), (Changes{{0, 12}}));
}

TEST_F(LaneShardingTest, ASlowTaskRestsForAWhileButTheLastOneNever) {
  const Joined reader = JoinRanks();
  const int64_t slow = reader.new_tasks[0].task_id();
  Must(Tell(reader, 0, 1, slow));
  EXPECT_THAT(Must(Tell(reader, 0, 1, reader.new_tasks[1].task_id())).slow_tasks(),
              testing::ElementsAre(slow));
  EXPECT_THAT(Warnings(), testing::HasSubstr("holds up"));
  now_ += LaneSharding::kSlowTaskRest;
  EXPECT_THAT(Must(Tell(reader, 0, 1)).slow_tasks(), testing::IsEmpty());
}

TEST_F(LaneShardingTest, ARankBelongsToItsLatestReader) {
  const Joined earlier = JoinRanks();
  const Joined later = JoinRanks();
  Must(Tell(earlier, 1, 1));
  Must(Tell(later, 1, 1));
  EXPECT_THAT(Tell(earlier, 1, 1).status().message(), testing::HasSubstr("a rank of its own"));
  EXPECT_THAT(Tell(later, 2, 1).status().message(), testing::HasSubstr("world_size is 2"));
}

}  // namespace
}  // namespace feedline
