#pragma once

#include "services/dispatcher/policy/unit_policy.h"

namespace feedline {

// The policy for static sharding. Each entry of worker_addresses has a shard that no other worker
// can read, so the epoch waits for all of them. If a shard has a ledger, a new task for it goes on
// where the last one stopped.
class StaticSharding : public UnitPolicy {
 public:
  using UnitPolicy::UnitPolicy;

  static absl::Status CheckWorkers(const WorkerTable& workers) {
    if (workers.roster_size() > 0) return absl::OkStatus();
    return absl::NotFoundError(
        absl::StrCat("Failed to shard dataset in tf.data service: Worker ",
                     workers.all().empty() ? "(any)" : workers.all().begin()->first,
                     " is not in the workers list, which is empty. Static sharding needs the "
                     "dispatcher's worker_addresses."));
  }

  TaskFate OnTaskInterrupted(const TaskView& task, Interruption cause, absl::Time now) override {
    using enum Interruption;
    // The first of these causes decides whether the worker counts as having crashed.
    if (cause == kAbandoned || cause == kLeft || cause == kRestarted || cause == kReplaced)
      units_.Revoke(task, /*crashed=*/cause == kRestarted || cause == kReplaced, now);
    if (cause == kVotedOut)
      context_.WarnAbout(task.worker->address(), ShardOf(*task.worker),
                         " goes unread until worker ", task.worker->address(),
                         " or a replacement is back");
    if (cause == kReplaced || cause == kResigned) return TaskFate::kReplay;
    if (!task.unfinished()) return TaskFate::kRetire;
    if (cause == kRestarted || cause == kMissing) return TaskFate::kReplay;
    if ((cause == kPresumedDead || cause == kLeft) && !epoch_.job->coordinated())
      WarnOfWaitingShard(*task.worker);
    return TaskFate::kKeep;
  }

  NextStep OnIdle() override {
    if (!units_.failure().ok()) return NextStep::kWait;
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
    if (!epoch_.record.has_units()) return;
    *definition.mutable_units() = epoch_.record.units();
    if (const UnitLedger* ledger = units_.LedgerOf(task.worker->record.index()))
      *definition.mutable_units()->mutable_plan() = ledger->plan();
  }
  void DescribeJob(Survey::Job& job) const override {
    job.statically_sharded = true;
    if (units_.counts().dealt() > 0) *job.status.mutable_units() = units_.counts();
  }

 private:
  std::string ShardOf(const Worker& worker) const {
    return absl::StrCat("Shard ", worker.record.index(), " of ", epoch_.Name());
  }

  void WarnOfWaitingShard(const Worker& worker) {
    context_.WarnAbout(
        worker.address(), ShardOf(worker), " waits for a replacement for worker ", worker.address(),
        units_.LedgerOf(worker.record.index()) != nullptr ? ", which will go on where it was"
                                                          : ", which will read it from the start");
  }
};

}  // namespace feedline
