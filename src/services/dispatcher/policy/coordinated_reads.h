#pragma once

#include <utility>

#include "services/dispatcher/policy/epoch_policy.h"
#include "services/dispatcher/policy/join_vote.h"

namespace feedline {

// Adds coordinated reading to any kind of sharding. The consumers visit the tasks in rounds, so all
// must have the same list, and the epoch lasts for as long as they read.
template <typename Sharding>
class CoordinatedReads final : public Sharding {
 public:
  using Sharding::Sharding;

  // The sharding still accounts for the task's data, but cannot change the list by itself.
  TaskFate OnTaskInterrupted(const TaskView& task, Interruption cause, absl::Time now) override {
    const TaskFate alone = Sharding::OnTaskInterrupted(task, cause, now);
    if (cause == Interruption::kVotedOut) return TaskFate::kErase;
    // A task that starts over keeps its id, and with that its place in the rounds.
    if (cause == Interruption::kReplaced || alone == TaskFate::kReplay) return TaskFate::kKeep;
    if (!task.unfinished() || alone == TaskFate::kFinish) return alone;
    return task.running() && NeedsAgreement() ? TaskFate::kKeep : TaskFate::kErase;
  }

  NextStep OnIdle() override { return NextStep::kWait; }
  bool WantsExtraTaskOn(const Worker& /*worker*/) override { return false; }
  std::optional<TaskFate> OnTaskUnread(const TaskView& /*task*/, absl::Time /*now*/) override {
    return TaskFate::kKeep;
  }
  bool CanEnd() const override { return false; }
  bool MayBeginAgain() const override { return true; }

  // There is nothing to agree on until some consumer has seen the list of tasks.
  bool NeedsAgreement() const override { return epoch_.record.read(); }

  // All pending tasks join together, so that many new workers cost the consumers one pause.
  std::optional<int64_t> OnClientHeartbeat(const wire::ClientHeartbeatRequest& request,
                                           absl::Time now) override {
    if (epoch_.pending_tasks.empty()) return std::nullopt;
    vote_.Count(
        request.iteration_client_id(), request.current_round(),
        request.has_blocked_round() ? std::optional(request.blocked_round()) : std::nullopt);
    const int64_t consumers = epoch_.job->spec.num_consumers();
    std::optional<int64_t> agreed;
    if (std::cmp_greater_equal(vote_.ready(), consumers)) {
      agreed = std::exchange(vote_, vote_.Next()).round();
    } else if (vote_.JustBecameOverdue(now)) {
      this->context_.Warn("Cannot add workers to ", epoch_.Name(), ", since only ", vote_.ready(),
                          " of its ", consumers,
                          " consumers are reading. Check that each consumer_index has a trainer");
    }
    SaveVote();
    return agreed;
  }
  void OnClientLeft(int64_t client_id) override { vote_.Forget(client_id); }

  // Consumers go on reading when they hear of no proposal. So their votes are void once no task is
  // pending.
  void OnTaskErased(const TaskView& task, absl::Time now) override {
    Sharding::OnTaskErased(task, now);
    if (task.stage != stored::Task::PENDING || !epoch_.pending_tasks.empty()) return;
    vote_ = vote_.Next();
    SaveVote();
  }

  void DescribeTask(const TaskView& task, wire::TaskDef& definition) const override {
    Sharding::DescribeTask(task, definition);
    definition.set_num_consumers(epoch_.job->spec.num_consumers());
  }
  void DescribeJob(Survey::Job& job) const override {
    Sharding::DescribeJob(job);
    job.in_lockstep = true;
  }

 private:
  using Sharding::epoch_;

  // Clients are told the round in the record.
  void SaveVote() {
    if (epoch_.record.join_round() == vote_.round()) return;
    epoch_.record.set_join_floor(vote_.floor());
    epoch_.record.set_join_round(vote_.round());
    epoch_.Save(this->context_.changes);
  }

  JoinVote vote_{epoch_.record.join_round(), epoch_.record.join_floor()};
};

}  // namespace feedline
