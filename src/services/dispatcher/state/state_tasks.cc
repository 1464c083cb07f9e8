// The part of DispatcherState that makes and ends tasks, and decides when an epoch is over.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/dispatcher/state/dispatcher_state.h"

namespace feedline {
namespace {

absl::Status CheckReport(const wire::TaskReport& report) {
  const bool counts =
      report.elements_served() >= 0 &&
      std::ranges::all_of(report.leases(), [](const auto& use) { return use.used() >= 0; });
  if (counts && wire::TaskReport::Event_IsValid(report.event())) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("The report on task ", report.task_id(),
                   " has a negative count or the unknown event ", static_cast<int>(report.event()),
                   ". Run a dispatcher that is at least as new as the workers."));
}

}  // namespace

// An unknown id is no error: refusing it would hold up the completions reported with it.
void DispatcherState::WorkerUpdate(const wire::WorkerUpdateRequest& request, absl::Time now) {
  for (const auto& update : request.updates()) {
    const auto found = tasks_.find(update.task_id());
    if (!update.completed() || found == tasks_.end() ||
        found->second.stage != stored::Task::RUNNING)
      continue;
    // The id may be one that another worker had from an earlier dispatcher.
    if (!request.worker_address().empty() &&
        request.worker_address() != found->second.worker->address())
      continue;
    Epoch& epoch = *found->second.epoch;
    epoch.record.set_some_task_ended(true);
    if (epoch.splits != nullptr && epoch.splits->some_pass_ended())
      epoch.record.set_some_task_ran_dry(true);
    FinishTask(update.task_id(), now);
  }
}

absl::StatusOr<wire::TaskReportResponse> DispatcherState::ReportTask(const wire::TaskReport& report,
                                                                     absl::Time now) {
  FL_RETURN_IF_ERROR(CheckReport(report));
  const int64_t id = report.task_id();
  const Task* task = FindOwnTask(id, report.worker_uid());
  wire::TaskReportResponse response;
  response.set_revoked(task == nullptr);
  if (task == nullptr) return response;
  Epoch& epoch = *task->epoch;
  if (SplitLedger* splits = epoch.splits.get()) {
    splits->NoteServed(id, report.elements_served());
    if (report.event() == wire::TaskReport::ABOUT_TO_SERVE) {
      splits->MarkMayHaveServed(id);
    } else {
      splits->StopLeasing(report, now);
    }
  }

  const bool leaving =
      report.event() == wire::TaskReport::FLUSHED || report.event() == wire::TaskReport::ABANDONED;
  // Its heartbeat may say so only later, and it must not be handed back the work that it gives up.
  if (leaving && task->worker->takes_tasks()) SetPresence(*task->worker, stored::Worker::DRAINING);
  const bool may_end = task->stage == stored::Task::RUNNING;
  if (report.event() == wire::TaskReport::ENDED && may_end) {
    epoch.record.set_some_task_ended(true);
    if (report.ran_dry()) epoch.record.set_some_task_ran_dry(true);
    FinishTask(id, now);
  } else if (report.event() == wire::TaskReport::FLUSHED && may_end && epoch.job->dynamic()) {
    FinishTask(id, now);
  } else if (leaving) {
    CountLoss(id, "stopped before it had served all that it held");
    AbandonTask(id, now);
  }
  return response;
}

const Job* DispatcherState::JobOfTask(int64_t task_id) const {
  const auto task = tasks_.find(task_id);
  return task == tasks_.end() ? nullptr : task->second.epoch->job;
}

const Worker* DispatcherState::AbsentWorkerOf(int64_t task_id) const {
  const Worker* worker = tasks_.at(task_id).worker;
  return worker->absent() ? worker : nullptr;
}

void DispatcherState::RemoveTask(int64_t task_id, absl::Time now) {
  const Task task = tasks_.at(task_id);
  context_.effects.log.push_back(absl::StrCat("The consumers of ", task.epoch->Name(),
                                              " go on without worker ", task.worker->address(),
                                              ", which none of them can read"));
  CountLoss(task_id, "was left behind by its consumers");
  EraseTask(task_id, now);
  task.worker->may_need_tasks = true;
  if (task.epoch->job->statically_sharded()) {
    context_.effects.warnings.push_back(absl::StrCat(
        "Shard ", task.worker->record.index(), " of ", task.epoch->Name(),
        " goes unread until worker ", task.worker->address(), " or a replacement is back"));
  }
}

int64_t DispatcherState::AddTask(Epoch& epoch, Worker& worker, const TaskIds& avoid) {
  int64_t id = header_.last_task_id();
  do {
    id = id % limits::kLargestTaskId + 1;
  } while (tasks_.contains(id) || avoid.contains(id));
  header_.set_last_task_id(id);
  // There is nothing to agree on until some consumer has seen the list of tasks.
  const bool needs_vote = epoch.job->coordinated() && epoch.record.read();
  LinkTask(id, {&epoch, &worker, needs_vote ? stored::Task::PENDING : stored::Task::RUNNING,
                context_.NewId()});
  tasks_.at(id).created = last_tick_;
  SaveTask(id);
  NotifyClients(epoch);
  return id;
}

// A replay needs a new id. Clients ignore a change of address, and one that was told of the task's
// end just before its worker died would never read it again.
int64_t DispatcherState::Reissue(int64_t task_id, Worker& worker, absl::Time now) {
  Epoch& epoch = *tasks_.at(task_id).epoch;
  if (epoch.job->coordinated()) return task_id;
  EraseTask(task_id, now);
  return AddTask(epoch, worker);
}

void DispatcherState::LinkTask(int64_t task_id, const Task& task) {
  tasks_[task_id] = task;
  (task.stage == stored::Task::PENDING ? task.epoch->pending_tasks : task.epoch->tasks)
      .push_back(task_id);
  task.worker->tasks.insert(task_id);
  CountAsUnfinished(task_id, task, task.unfinished());
}

void DispatcherState::CountAsUnfinished(int64_t task_id, const Task& task, bool unfinished) {
  auto& ids = task.worker->unfinished_tasks;
  if (unfinished ? !ids.insert(task_id).second : ids.erase(task_id) == 0) return;
  const int change = unfinished ? 1 : -1;
  task.epoch->unfinished_tasks += change;
  if (task.worker->absent()) task.epoch->suspended_tasks += change;
}

void DispatcherState::SetStage(int64_t task_id, stored::Task::Stage stage) {
  Task& task = tasks_.at(task_id);
  task.stage = stage;
  // Clients are not told that a task has finished, so a large epoch ends without a new listing.
  if (stage != stored::Task::FINISHED) task.epoch->listed_at = 0;
  CountAsUnfinished(task_id, task, task.unfinished());
  SaveTask(task_id);
}

void DispatcherState::EraseTask(int64_t task_id, absl::Time now) {
  Epoch& epoch = *tasks_.at(task_id).epoch;
  if (epoch.splits != nullptr) {
    epoch.splits->Release(task_id, /*reclaim=*/true, now);
    // The same number of returned splits no longer shows that nobody wanted them.
    epoch.record.clear_returned_at_renewal();
    Save(epoch);
  }
  std::erase(epoch.tasks, task_id);
  // Consumers that hear of no proposal go on, so their votes are void.
  if (std::erase(epoch.pending_tasks, task_id) > 0 && epoch.pending_tasks.empty()) {
    epoch.vote = epoch.vote.Next();
    SaveVote(epoch);
  }
  UnlinkTask(task_id);
  NotifyClients(epoch);
}

void DispatcherState::UnlinkTask(int64_t task_id) {
  const Task task = tasks_.extract(task_id).mapped();
  CountAsUnfinished(task_id, task, false);
  task.worker->tasks.erase(task_id);
  context_.changes.Erase("task", task_id);
}

wire::TaskDef DispatcherState::DescribeTask(int64_t task_id, size_t& inline_budget) const {
  const Task& task = tasks_.at(task_id);
  const Job& job = *task.epoch->job;
  wire::TaskDef definition;
  if (const std::string& graph = *job.dataset->graph; graph.size() <= inline_budget) {
    inline_budget -= graph.size();
    definition.mutable_dataset_def()->set_graph(graph);
  } else {
    definition.set_path("");
  }
  // The id may name another dataset by the time that the worker asks about it.
  definition.set_dataset_id(job.dataset_key);
  definition.set_task_id(task_id);
  definition.set_iteration_id(task.epoch->id());
  definition.set_worker_address(task.worker->address());
  definition.set_num_split_providers(task.epoch->record.num_split_sources());
  definition.mutable_processing_mode_def()->set_sharding_policy(job.sharding());
  definition.set_use_cross_trainer_cache(job.spec.use_cross_trainer_cache());
  definition.set_from_feedline(true);
  if (job.coordinated()) definition.set_num_consumers(job.spec.num_consumers());
  if (job.statically_sharded()) {
    definition.set_num_workers(workers_.roster_size());
    definition.set_worker_index(task.worker->record.index());
  }
  return definition;
}

DispatcherState::Task* DispatcherState::FindOwnTask(int64_t task_id, int64_t worker_uid) {
  const auto found = tasks_.find(task_id);
  const bool is_own = found != tasks_.end() && found->second.unfinished() &&
                      found->second.worker->uid() == worker_uid;
  return is_own ? &found->second : nullptr;
}

void DispatcherState::FinishTask(int64_t task_id, absl::Time now) {
  Epoch& epoch = *tasks_.at(task_id).epoch;
  SetStage(task_id, stored::Task::FINISHED);
  if (epoch.splits != nullptr) epoch.splits->Release(task_id, /*reclaim=*/false, now);
  epoch.end_watch.OnTaskEnded(now);
  epoch.first_task_ended = std::min(epoch.first_task_ended, now);
  Save(epoch);
  CheckForEnd(epoch, now);
}

// The worker will never go on with this unfinished task. Its loss has been counted.
void DispatcherState::AbandonTask(int64_t task_id, absl::Time now) {
  const Task& task = tasks_.at(task_id);
  Epoch& epoch = *task.epoch;
  if (task.known_to_consumers()) {
    if (epoch.splits != nullptr) epoch.splits->Release(task_id, /*reclaim=*/true, now);
  } else if (!epoch.job->statically_sharded() || epoch.job->coordinated()) {
    EraseTask(task_id, now);
    CheckForEnd(epoch, now);
  }
}

void DispatcherState::CheckForEnd(Epoch& epoch, absl::Time now) {
  if (epoch.finished() || epoch.unfinished_tasks > epoch.suspended_tasks ||
      epoch.job->coordinated())
    return;
  if (!NeedsMoreTasks(epoch)) {
    Finish(epoch, now);
  } else if (epoch.job->dynamic()) {
    AddFreshTasks(epoch);
  } else if (!epoch.job->statically_sharded()) {
    context_.effects.warnings.push_back(
        absl::StrCat("No worker has come to the end of ", epoch.Name(), ", so it waits for one"));
  } else if (const int64_t missing = workers_.roster_size() - std::ssize(epoch.tasks);
             missing > 0) {
    context_.effects.warnings.push_back(absl::StrCat(
        missing, " of the ", workers_.roster_size(), " shards of ", epoch.Name(),
        " wait for workers that have never registered. Start all that worker_addresses lists"));
  }
}

bool DispatcherState::NeedsMoreTasks(const Epoch& epoch) const {
  const stored::Epoch& record = epoch.record;
  // A shard gets its task when its worker registers.
  if (epoch.job->statically_sharded() &&
      (epoch.unfinished_tasks > 0 || std::ssize(epoch.tasks) < workers_.roster_size()))
    return true;
  if (!epoch.job->dynamic()) return !record.some_task_ended();

  const int64_t returned = epoch.splits->returned();
  // Only a pipeline knows how many passes it makes, or that it stops early, as `take` does. So once
  // one has come to its own end, what is undealt is not wanted.
  if (!record.some_task_ended()) {
    return returned > 0 || epoch.job->dataset->traits.may_repeat ||
           !epoch.splits->first_passes_dealt();
  }
  // A zip never asks for the surplus of its longer source.
  const bool left_untouched =
      record.num_split_sources() > 1 && returned == record.returned_at_renewal();
  return returned > 0 && record.some_task_ran_dry() && !left_untouched;
}

// Clients never go back to a task that has ended, so the survivors need fresh ones.
void DispatcherState::AddFreshTasks(Epoch& epoch) {
  epoch.record.set_some_task_ended(false);
  epoch.record.set_some_task_ran_dry(false);
  epoch.record.set_returned_at_renewal(epoch.splits->returned());
  Save(epoch);
  size_t inline_budget = limits::kInlineGraphBytes;
  for (auto& [address, worker] : workers_.all()) {
    if (worker.takes_tasks())
      context_.effects.new_tasks.push_back(DescribeTask(AddTask(epoch, worker), inline_budget));
  }
  if (epoch.unfinished_tasks == epoch.suspended_tasks) {
    context_.effects.warnings.push_back(
        absl::StrCat("Splits of ", epoch.Name(), " are left, so it waits for a worker"));
  }
}

void DispatcherState::Finish(Epoch& epoch, absl::Time now) {
  for (const int64_t id : epoch.tasks) {
    if (tasks_.at(id).unfinished()) SetStage(id, stored::Task::RETIRED);
  }
  if (epoch.record.stock_task_lost() && epoch.splits != nullptr)
    CountStockLoss(epoch, "A stock worker lost a task");
  if (epoch.splits != nullptr && epoch.splits->returned() > 0) {
    context_.effects.log.push_back(
        absl::StrCat("The pipelines of ", epoch.Name(), " ended by themselves, without ",
                     epoch.splits->returned(), " splits that were given back"));
  }
  CloseSplits(epoch);
  epoch.record.set_finished(true);
  ++context_.finished_epochs;
  Save(epoch);
  NotifyClients(epoch);
  Job& job = *epoch.job;
  job.finished.Insert(epoch.record.ordinal());
  jobs_.Save(job);
  if (epoch.first_heartbeat != absl::InfiniteFuture())
    job.dataset->last_epoch_time = now - epoch.first_heartbeat;
  if (const int64_t at_risk = epoch.record.splits_at_risk(); at_risk > 0) {
    context_.effects.warnings.push_back(
        absl::StrCat("Ended ", epoch.Name(), " with up to ", at_risk, " splits lost in all"));
  }
  if (epoch.holders == 0) Drop(epoch, now);
}

}  // namespace feedline
