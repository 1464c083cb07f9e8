#pragma once

#include <set>

#include "services/dispatcher/policy/epoch_policy.h"

namespace feedline {

// The policy for an epoch without sharding. Every worker serves its own copy of the whole dataset,
// so the epoch does not need any particular worker in order to end.
class NoSharding : public EpochPolicy {
 public:
  using EpochPolicy::EpochPolicy;

  TaskFate OnTaskInterrupted(const TaskView& task, Interruption cause,
                             absl::Time /*now*/) override {
    using enum Interruption;
    if (cause == kReplaced) return TaskFate::kKeep;
    if (!task.unfinished()) return TaskFate::kRetire;
    const bool replays = cause == kRestarted || cause == kMissing;
    const bool matters = cause != kDeclined && !epoch_.job->coordinated();
    // A task that was suspended has been counted.
    if (matters && suspended_.erase(task.id) == 0)
      task.worker->loss->set_copies_broken(task.worker->loss->copies_broken() + 1);
    if (replays) {
      if (matters)
        WarnOfInterruption(task, cause, ", so it serves its copy of ", epoch_.Name(),
                           " from the start");
      return TaskFate::kReplay;
    }
    if (matters)
      WarnOfInterruption(task, cause, ", so the rest of its copy of ", epoch_.Name(),
                         " may be lost");
    if (matters && cause == kPresumedDead) suspended_.insert(task.id);
    return cause == kPresumedDead ? TaskFate::kSuspend : TaskFate::kWithdraw;
  }

  NextStep OnIdle() override {
    if (epoch_.record.some_task_ended()) return NextStep::kFinish;
    context_.Warn("No worker has come to the end of ", epoch_.Name(), ", so it waits for one");
    return NextStep::kWait;
  }

 private:
  std::set<int64_t> suspended_;
};

}  // namespace feedline
