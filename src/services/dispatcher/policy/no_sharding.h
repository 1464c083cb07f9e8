#pragma once

#include "services/dispatcher/policy/epoch_policy.h"

namespace feedline {

// Every worker serves its own copy of the whole dataset, so the epoch can end without any of them.
class NoSharding : public EpochPolicy {
 public:
  using EpochPolicy::EpochPolicy;

  TaskFate OnTaskInterrupted(const TaskView& task, Interruption cause,
                             absl::Time /*now*/) override {
    using enum Interruption;
    if (cause == kReplaced) return TaskFate::kKeep;
    if (!task.unfinished()) return TaskFate::kRetire;
    if (cause == kRestarted || cause == kMissing) return TaskFate::kReplay;
    if (cause != kDeclined && !epoch_.job->coordinated())
      context_.Warn(Explain(task, cause), ", so the rest of its copy of ", epoch_.Name(),
                    " may be lost");
    return cause == kPresumedDead ? TaskFate::kSuspend : TaskFate::kWithdraw;
  }

  NextStep OnIdle() override {
    if (epoch_.record.some_task_ended()) return NextStep::kFinish;
    context_.Warn("No worker has come to the end of ", epoch_.Name(), ", so it waits for one");
    return NextStep::kWait;
  }
};

}  // namespace feedline
