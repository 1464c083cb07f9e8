#pragma once

#include <cstdint>
#include <map>

#include "services/dispatcher/policy/epoch_policy.h"
#include "units/offset_set.h"

namespace feedline {

// The policy for dynamic sharding with ranks, or in a fixed order. The ranks themselves track the
// records, and place the lanes on the listed tasks. So this policy only decides how many lanes each
// step has.
class LaneSharding final : public EpochPolicy, LaneService {
 public:
  // How long a task gets no lanes after a rank has found it slow.
  static constexpr absl::Duration kSlowTaskRest = absl::Minutes(1);

  LaneSharding(EpochView& epoch, const WorkerTable& workers, StateContext& context);

  bool RunsOn(const Worker& worker) const override { return worker.record.is_feedline(); }
  absl::Status failure() const override;

  TaskFate OnTaskInterrupted(const TaskView& task, Interruption cause, absl::Time now) override;
  NextStep OnIdle() override { return NextStep::kWait; }
  // There may be fewer lanes than tasks.
  std::optional<TaskFate> OnTaskUnread(const TaskView& /*task*/, absl::Time /*now*/) override {
    return TaskFate::kKeep;
  }
  void OnTaskErased(const TaskView& task, absl::Time /*now*/) override { resting_.erase(task.id); }

  // Ranks find the end by themselves.
  bool CanEnd() const override { return false; }
  bool MayBeginAgain() const override { return epoch_.record.units().reading().world_size() == 1; }

  void DescribeTask(const TaskView& /*task*/, wire::TaskDef& definition) const override {
    *definition.mutable_units() = epoch_.record.units();
  }
  void DescribeJob(Survey::Job& job) const override;
  void DescribeToClient(int64_t client_id, wire::ClientHeartbeatResponse& response) const override;

  LaneService* lanes() override { return this; }

 private:
  struct Rank {
    int64_t client_id = 0;
    int64_t step = 0;
  };

  absl::StatusOr<bool> OnRankReport(int64_t client_id, const wire::RankReport& report,
                                    absl::Time now) override;
  bool AllRanksHaveFinished() const override { return finished_ranks_.ContainsAll(0, ranks()); }

  int64_t ranks() const { return epoch_.record.units().reading().world_size(); }
  int64_t usable_tasks() const { return std::ssize(epoch_.tasks) - std::ssize(resting_); }
  absl::Status CheckReport(int64_t client_id, const wire::RankReport& report) const;
  bool ReviewSlowTasks(int64_t slow_task, absl::Time now);
  void ExtendHorizon(int64_t horizon);
  int64_t ChooseLanes() const;
  void ForgetOldChanges();
  void Count(const wire::RankReport& report);

  std::map<int64_t, Rank> ranks_;
  OffsetSet finished_ranks_;
  // By task: when its rest ends.
  std::map<int64_t, absl::Time> resting_;
  wire::UnitCounts counts_;
};

}  // namespace feedline
