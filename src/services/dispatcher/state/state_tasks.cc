// This part of DispatcherState takes tasks' reports, and passes on their requests for splits.

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/dispatcher/splits/epoch_splits.h"
#include "services/dispatcher/state/dispatcher_state.h"

namespace feedline {
namespace {

absl::Status CheckReport(const wire::TaskReport& report) {
  if (report.event() != wire::TaskReport::UNSPECIFIED &&
      wire::TaskReport::Event_IsValid(report.event()))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("The report on task ", report.task_id(), " has the unknown event ",
                   static_cast<int>(report.event()),
                   ". Run the same release on the dispatcher and the workers."));
}

absl::Status DealsNoSplits(int64_t epoch_id) {
  return absl::FailedPreconditionError(
      absl::StrCat("Cannot get split for iteration ", epoch_id,
                   ", since it is not a distributed_epoch iteration. Use DYNAMIC sharding."));
}

}  // namespace

// An unknown id is no error: refusing it would hold up the completions reported with it.
void DispatcherState::WorkerUpdate(const wire::WorkerUpdateRequest& request, absl::Time now) {
  for (const auto& update : request.updates()) {
    Task* task = epochs_.FindTask(update.task_id());
    if (!update.completed() || task == nullptr || !task->running()) continue;
    // Only the task's own last report says which of its records were delivered.
    if (task->epoch->record.has_units() && task->worker->record.is_feedline()) continue;
    // The id may be one that another worker had from an earlier dispatcher.
    if (!request.worker_address().empty() && request.worker_address() != task->worker->address())
      continue;
    task->epoch->record.set_some_task_ended(true);
    epochs_.FinishTask(*task, now);
  }
}

absl::StatusOr<wire::TaskReportResponse> DispatcherState::ReportTask(const wire::TaskReport& report,
                                                                     absl::Time now) {
  FL_RETURN_IF_ERROR(CheckReport(report));
  Task* task = FindOwnTask(report.task_id(), report.worker_uid());
  wire::TaskReportResponse response;
  response.set_revoked(task == nullptr);
  if (task == nullptr) return response;
  if (UnitService* units = task->epoch->policy->units()) {
    FL_ASSIGN_OR_RETURN(*response.mutable_units(), units->OnReport(*task, report.units(), now));
    // The task is unfinished, so this cannot free the epoch, unless its worker is absent.
    if (!task->worker->absent()) epochs_.ReviewUnits(*task->epoch, now);
    if (report.event() == wire::TaskReport::PROGRESS && report.units().resigns()) {
      task->worker->may_need_tasks = true;
      epochs_.Interrupt(*task, Interruption::kResigned, now);
      response.set_revoked(true);
      return response;
    }
    if (report.event() == wire::TaskReport::ENDED && units->LeftRecords(*task)) {
      epochs_.Apply(TaskFate::kReplay, *task, now);
      return response;
    }
  }

  const bool flushed = report.event() == wire::TaskReport::FLUSHED;
  if (flushed || report.event() == wire::TaskReport::ABANDONED) {
    // The worker's heartbeat may say so only later, and it must not get back what it gives up.
    if (task->worker->takes_tasks()) epochs_.SetPresence(*task->worker, stored::Worker::DRAINING);
    epochs_.Interrupt(*task, flushed ? Interruption::kFlushed : Interruption::kAbandoned, now);
  } else if (report.event() == wire::TaskReport::ENDED && task->running()) {
    task->epoch->record.set_some_task_ended(true);
    epochs_.FinishTask(*task, now);
  }
  return response;
}

void DispatcherState::RemoveTask(int64_t task_id, absl::Time now) {
  Task& task = epochs_.task(task_id);
  context_.Log("The consumers of ", task.epoch->Name(), " go on without worker ",
               task.worker->address(), ", which none of them can read");
  task.worker->may_need_tasks = true;
  epochs_.Interrupt(task, Interruption::kVotedOut, now);
}

DispatcherState::Task* DispatcherState::FindOwnTask(int64_t task_id, int64_t worker_uid) {
  Task* task = epochs_.FindTask(task_id);
  const bool is_own = task != nullptr && task->unfinished() && task->worker->uid() == worker_uid;
  return is_own ? task : nullptr;
}

void DispatcherState::GetSplit(const wire::GetSplitRequest& request,
                               const SplitRequestHandle& handle, absl::Time now) {
  const int64_t id = request.iteration_id();
  if (request.task_id() != EpochSplits::kStockTasks) {
    const Task* task = FindOwnTask(request.task_id(), request.worker_uid());
    if (task == nullptr || task->epoch->id() != id) {
      context_.AnswerSplit(handle, SplitsRevoked());
      return;
    }
    if (task->worker->absent()) {
      context_.AnswerSplit(handle, PresumedDeadError());
      return;
    }
  }
  const Epoch* epoch = epochs_.Find(id);
  if (epoch == nullptr) {
    context_.AnswerSplit(handle, UnknownId("Iteration id not found: ", id, "It has ended."));
    return;
  }
  SplitService* splits = epoch->policy->splits();
  const absl::Status status = splits ? splits->GetSplit(request, handle, now) : DealsNoSplits(id);
  if (!status.ok()) context_.AnswerSplit(handle, status);
}

}  // namespace feedline
