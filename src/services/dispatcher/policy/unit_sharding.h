#pragma once

#include <algorithm>

#include "services/common/limits.h"
#include "services/common/text.h"
#include "services/dispatcher/policy/unit_policy.h"
#include "units/reading.h"

namespace feedline {

// The policy for dynamic sharding on Feedline's workers. They take units as they need them, so any
// worker can finish what another has left.
class UnitSharding : public UnitPolicy {
 public:
  using UnitPolicy::UnitPolicy;

  bool RunsOn(const Worker& worker) const override { return worker.record.is_feedline(); }

  absl::Status failure() const override {
    const bool only_stock = !epoch_.finished() && epoch_.tasks.empty() &&
                            epoch_.pending_tasks.empty() && units_.counts().dealt() == 0 &&
                            workers_.HasStock();
    if (!only_stock) return units_.failure();
    if (NeedsUnits(epoch_.record.units().reading())) {
      return absl::FailedPreconditionError(
          "All workers are TensorFlow's, which can follow no seed or state. Start a Feedline "
          "worker.");
    }
    return absl::FailedPreconditionError(absl::StrCat(
        "All workers are TensorFlow's, which would not give this pipeline's local result under "
        "dynamic sharding: ",
        epoch_.job->dataset->traits.split_hazard, ". Start a Feedline worker."));
  }

  TaskFate OnTaskInterrupted(const TaskView& task, Interruption cause, absl::Time now) override {
    using enum Interruption;
    if (cause == kReplaced) return TaskFate::kKeep;
    if (!task.unfinished()) return TaskFate::kErase;
    if (cause == kFlushed && task.running()) return TaskFate::kFinish;
    // A coordinated task stays in the rounds until it is voted out, and its worker may yet return.
    if (cause == kPresumedDead && epoch_.job->coordinated()) return TaskFate::kWithdraw;
    if (units_.has_dealt_to(task.id)) {
      WarnOfInterruption(task, cause, ", so its undelivered part of ", epoch_.Name(), " is redone");
    }
    units_.Revoke(task, /*crashed=*/cause == kPresumedDead || cause == kRestarted, now);
    return TaskFate::kWithdraw;
  }

  // Clients never go back to a task that has ended. So if units are left, the remaining workers
  // need fresh tasks.
  NextStep OnIdle() override {
    if (!units_.failure().ok()) return NextStep::kWait;
    if (ledger().complete()) return NextStep::kFinish;
    if (!ledger().has_work()) return NextStep::kWait;
    epoch_.record.set_some_task_ended(false);
    epoch_.Save(context_.changes);
    first_task_ended_ = absl::InfiniteFuture();
    const auto can_help = [this](const auto& entry) { return WantsExtraTaskOn(entry.second); };
    if (std::ranges::none_of(workers_.all(), can_help))
      context_.Warn("Units of ", epoch_.Name(), " are left, so it waits for a worker");
    return NextStep::kGiveEachWorkerAFreshTask;
  }

  bool WantsExtraTaskOn(const Worker& worker) override {
    return worker.takes_tasks() && RunsOn(worker) && epoch_.idle() && ledger().has_work() &&
           units_.failure().ok();
  }

  // A task that has taken no unit holds nothing, so the epoch is whole without it.
  std::optional<TaskFate> OnTaskUnread(const TaskView& task, absl::Time now) override {
    if (!epoch_.record.some_task_ended() || units_.has_dealt_to(task.id)) return std::nullopt;
    first_task_ended_ = std::min(first_task_ended_, now);
    if (now - first_task_ended_ < absl::Seconds(1)) return TaskFate::kKeep;
    context_.WarnAbout(
        task.worker->address(), "No trainer has read from worker ", task.worker->address(), " in ",
        epoch_.Name(),
        ", which goes on without it. Nothing is lost. Check that trainers can dial that address");
    return TaskFate::kWithdraw;
  }

  void OnTaskFinished(const TaskView& task, absl::Time now) override {
    UnitPolicy::OnTaskFinished(task, now);
    first_task_ended_ = std::min(first_task_ended_, now);
  }

  bool IsNearEnd() const override { return epoch_.record.some_task_ended(); }
  bool MayBeginAgain() const override { return false; }

  void DescribeTask(const TaskView& /*task*/, wire::TaskDef& definition) const override {
    *definition.mutable_units() = epoch_.record.units();
  }

  void DescribeJob(Survey::Job& job) const override {
    *job.status.mutable_units() = units_.counts();
    job.status.set_bottleneck(Printable(ledger().plan().bottleneck(), limits::kBottleneckBytes));
    if (const std::optional<double> dealt = ledger().progress()) job.status.set_progress(*dealt);
  }

 private:
  // Only while the epoch is unfinished.
  const UnitLedger& ledger() const { return *units_.LedgerOf(0); }

  absl::Time first_task_ended_ = absl::InfiniteFuture();
};

}  // namespace feedline
