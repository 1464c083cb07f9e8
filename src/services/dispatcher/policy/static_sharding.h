#pragma once

#include "services/dispatcher/policy/epoch_policy.h"

namespace feedline {

// Each place in the roster has a shard that no other can read, so the epoch waits for all of them.
class StaticSharding : public EpochPolicy {
 public:
  using EpochPolicy::EpochPolicy;

  static absl::Status CheckWorkers(const WorkerTable& workers) {
    if (workers.roster_size() > 0) return absl::OkStatus();
    return absl::NotFoundError(
        absl::StrCat("Failed to shard dataset in tf.data service: Worker ",
                     workers.all().empty() ? "(any)" : workers.all().begin()->first,
                     " is not in the workers list, which is empty. Static sharding needs the "
                     "dispatcher's worker_addresses."));
  }

  TaskFate OnTaskInterrupted(const TaskView& task, Interruption cause,
                             absl::Time /*now*/) override {
    using enum Interruption;
    if (cause == kVotedOut)
      context_.Warn(ShardOf(*task.worker), " goes unread until worker ", task.worker->address(),
                    " or a replacement is back");
    if (cause == kReplaced) return TaskFate::kReplay;
    if (!task.unfinished()) return TaskFate::kRetire;
    if (cause == kRestarted || cause == kMissing) return TaskFate::kReplay;
    if ((cause == kPresumedDead || cause == kLeft) && !epoch_.job->coordinated())
      WarnOfWaitingShard(*task.worker);
    return TaskFate::kKeep;
  }

  NextStep OnIdle() override {
    // A shard gets its task only when its worker registers.
    if (const int64_t missing = workers_.roster_size() - std::ssize(epoch_.tasks); missing > 0) {
      context_.Warn(
          missing, " of the ", workers_.roster_size(), " shards of ", epoch_.Name(),
          " wait for workers that have never registered. Start all that worker_addresses lists");
      return NextStep::kWait;
    }
    const bool all_read = epoch_.unfinished_tasks == 0 && epoch_.record.some_task_ended();
    return all_read ? NextStep::kFinish : NextStep::kWait;
  }

  // The shard of a worker that is away gets a task too, which a replacement will inherit.
  bool WantsExtraTaskOn(const Worker& worker) override {
    if (worker.takes_tasks() || worker.record.index() == Worker::kReplaced) return false;
    WarnOfWaitingShard(worker);
    return true;
  }

  void DescribeTask(const TaskView& task, wire::TaskDef& definition) const override {
    definition.set_num_workers(workers_.roster_size());
    definition.set_worker_index(task.worker->record.index());
  }
  void DescribeJob(Survey::Job& job) const override { job.statically_sharded = true; }

 private:
  std::string ShardOf(const Worker& worker) const {
    return absl::StrCat("Shard ", worker.record.index(), " of ", epoch_.Name());
  }

  void WarnOfWaitingShard(const Worker& worker) {
    context_.Warn(ShardOf(worker), " waits for a replacement for worker ", worker.address(),
                  ", which will read it from the start");
  }
};

}  // namespace feedline
