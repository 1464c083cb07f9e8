#include "services/worker/task/task_supervisor.h"

#include <algorithm>
#include <utility>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/worker/production/pipeline_opener.h"
#include "services/worker/production/task_estimate.h"
#include "services/worker/runtime/dispatcher_calls.h"
#include "transfer/methods.h"

namespace feedline {

// The supervisor outlives it, since the producer owns both.
class TaskSupervisor::SupervisedPipeline final : public Pipeline {
 public:
  SupervisedPipeline(TaskSupervisor& supervisor, std::unique_ptr<Pipeline> inner)
      : supervisor_(supervisor),
        inner_(std::move(inner)),
        endless_(!supervisor.first_come() || inner_->size() == kEndlessSize) {}

  absl::StatusOr<std::optional<Element>> Next() override {
    TaskSplits* splits = supervisor_.splits_.get();
    if (splits == nullptr) return endless_ && supervisor_.draining_ ? CutShort() : Make();
    absl::StatusOr<std::optional<Element>> next = Make();
    if (!next.ok() && splits->spinning()) return CutShort();
    if (!next.ok() || next->has_value()) FL_RETURN_IF_ERROR(splits->AskToServe());
    return next;
  }

  void Cancel() override { inner_->Cancel(); }
  int64_t size() const override { return inner_->size(); }
  absl::Duration modelled_time_per_element() const override {
    return inner_->modelled_time_per_element();
  }

 private:
  absl::StatusOr<std::optional<Element>> Make() {
    absl::StatusOr<std::optional<Element>> next = inner_->Next();
    if (!next.ok()) next = NamingWorker(next.status(), *supervisor_.task_);
    return next;
  }

  absl::StatusOr<std::optional<Element>> CutShort() {
    supervisor_.cut_short_ = true;
    return std::nullopt;
  }

  TaskSupervisor& supervisor_;
  const std::unique_ptr<Pipeline> inner_;
  const bool endless_;
};

std::shared_ptr<Producer> TaskSupervisor::MakeProducer() {
  Producer::Options options{
      .open = [self = shared_from_this()](const std::stop_token& stop) { return self->Open(stop); },
      .on_end = [this](const std::stop_token& stop) { return OnPipelineEnded(stop); },
      .on_closed = [this] { runtime_->admission->Release(admission_id_); },
      .on_end_forecast = [this](absl::Duration remaining) { ForecastEnd(remaining); },
      .thread_group = task_->dataset_id(),
      .task_id = task_->task_id()};
  // The other feeds keep elements until later ones have come, so waiting would free nothing. Each
  // bounds what it keeps.
  if (!first_come()) options.memory_patience = absl::ZeroDuration();
  auto producer = std::make_shared<Producer>(runtime_, std::move(options));
  const std::weak_ptr<Producer> weak = producer_ = producer;
  // The epoch may end without this worker, but not while a trainer's read is parked here.
  on_stalled_ = [weak, first_come = first_come()] {
    const auto alive = weak.lock();
    if (alive && first_come)
      alive->TurnAway(absl::UnavailableError("The worker is waiting for the dispatcher."));
  };
  if (task_->num_split_providers() <= 0) return producer;

  splits_ = std::make_shared<TaskSplits>(
      runtime_, task_,
      TaskSplits::Hooks{.elements_served = [served = served_] { return served->load(); },
                        .on_revoked =
                            [weak] {
                              if (const auto alive = weak.lock())
                                alive->Cancel(absl::UnavailableError(
                                    "The dispatcher has taken the task away, or has "
                                    "restarted without its state."));
                            },
                        .on_stalled = on_stalled_,
                        .meter = producer->meter()});
  return producer;
}

void TaskSupervisor::WaiveAdmission() {
  admission_is_waived_ = true;
  runtime_->admission->Waive(admission_id_);
}

void TaskSupervisor::Drain() {
  draining_ = true;
  WaiveAdmission();
  if (splits_ != nullptr) splits_->Drain();
}

// Reports go one by one, since a stock dispatcher rejects a whole batch for one unknown id.
void TaskSupervisor::ReportEnd() {
  if (reported_.exchange(true)) return;
  if (splits_ != nullptr && task_->from_feedline()) {
    TellDispatcher(*runtime_, methods::kReportTask, splits_->Surrender(ending_));
    return;
  }
  wire::WorkerUpdateRequest request;
  request.set_worker_address(task_->worker_address());
  wire::WorkerUpdateRequest::TaskProgress& progress = *request.add_updates();
  progress.set_task_id(task_->task_id());
  progress.set_completed(true);
  TellDispatcher(*runtime_, methods::kWorkerUpdate, request);
}

void TaskSupervisor::ReportAbandoned(size_t queued_elements) {
  if (reported_.exchange(true)) return;
  if (splits_ != nullptr) {
    const bool flushed = splits_->interrupted() && !cut_short_ && pipeline_ended_ && first_come() &&
                         queued_elements == 0;
    ABSL_LOG_IF(WARNING, splits_->taken() > 0 && !flushed)
        << "Task " << task_->task_id() << " stops after taking " << splits_->taken()
        << " splits and serving " << served_->load() << " elements. " << queued_elements
        << " queued elements are lost, and whatever its pipeline still held";
  }
  if (!task_->from_feedline()) return;
  if (splits_ != nullptr) {
    TellDispatcher(*runtime_, methods::kReportTask,
                   splits_->Surrender(wire::TaskReport::ABANDONED));
  } else if (draining_) {
    // After a plain stop the task stays this worker's for a while, so that a restart can replay it.
    wire::TaskReport report;
    report.set_task_id(task_->task_id());
    report.set_worker_uid(runtime_->uid);
    report.set_event(wire::TaskReport::ABANDONED);
    TellDispatcher(*runtime_, methods::kReportTask, report);
  }
}

absl::StatusOr<OpenPipeline> TaskSupervisor::Open(const std::stop_token& stop) {
  FL_RETURN_IF_ERROR(CheckTaskDefinition(*task_));
  absl::StatusOr<OpenPipeline> opened = OpenTaskPipeline(
      *runtime_, *task_, splits_ == nullptr ? SplitSources() : splits_->MakeSources(stop),
      RepeatableCall(*runtime_, on_stalled_, stop), std::bind_front(&TaskSupervisor::Admit, this));
  if (!opened.ok()) runtime_->admission->Release(admission_id_);
  if (!opened.ok() || opened->pipeline == nullptr) return opened;
  if (splits_ != nullptr) splits_->ExpectSize(opened->pipeline->size());
  opened->pipeline = std::make_unique<SupervisedPipeline>(*this, std::move(opened->pipeline));
  return opened;
}

absl::StatusOr<bool> TaskSupervisor::Admit(size_t graph_bytes) {
  const absl::StatusOr<bool> admitted = runtime_->admission->Request(
      admission_id_,
      {.needs = EstimateTask(runtime_->options, graph_bytes, task_->use_cross_trainer_cache()),
       .stands_still = [meter = producer_.lock()->meter()] { return meter->StandsStill(); },
       .on_admitted =
           [weak = producer_] {
             if (const auto producer = weak.lock()) producer->OnAdmitted();
           }});
  if (!admitted.ok()) {
    return absl::ResourceExhaustedError(
        absl::StrCat("Task ", task_->task_id(), " can never start on worker ",
                     task_->worker_address(), ": it ", admitted.status().message(),
                     ". Raise its memory_limit, or keep data out of the graph, which takes ",
                     graph_bytes, " bytes."));
  }
  if (*admitted) return true;
  if (admission_is_waived_) runtime_->admission->Waive(admission_id_);
  ABSL_LOG_EVERY_N_SEC(WARNING, 1)
      << "Task " << task_->task_id() << " waits for admission: it " << shortage();
  return false;
}

absl::Status TaskSupervisor::OnPipelineEnded(const std::stop_token& stop) {
  const bool interrupted = splits_ != nullptr && splits_->interrupted();
  if (splits_ != nullptr) splits_->GiveBackUnused();
  ABSL_LOG_IF(WARNING, interrupted && splits_->ended_uneven())
      << "The sources of task " << task_->task_id()
      << " were out of step when it drained. If they are zipped, the row that it had begun is lost";
  pipeline_ended_ = true;
  if (cut_short_ || (interrupted &&
                     !(first_come() && (task_->from_feedline() || AnotherWorkerCarriesOn(stop))))) {
    return absl::UnavailableError("The worker is draining, and has nothing more to serve.");
  }
  ending_ = interrupted ? wire::TaskReport::FLUSHED : wire::TaskReport::ENDED;
  return absl::OutOfRangeError("The task has no more elements.");
}

// A stock dispatcher ends an epoch with its last task, even if splits are left. A worker that is
// draining lists no tasks, so two cannot each leave the rest to the other.
bool TaskSupervisor::AnotherWorkerCarriesOn(const std::stop_token& stop) const {
  const wire::GetWorkersResponse workers =
      AskDispatcher(*runtime_, methods::kGetWorkers, {},
                    {.attempt_timeout = kAttemptTimeout, .cancel = stop})
          .value_or(wire::GetWorkersResponse());
  for (const auto& worker : workers.workers()) {
    const auto held = runtime_->client.SendAndWait(
        runtime_->options.credentials.Connect(worker.address()), methods::kGetWorkerTasks, {},
        {.attempt_timeout = absl::Seconds(1), .cancel = stop});
    if (held.ok() && std::ranges::any_of(held->tasks(), [this](const auto& task) {
          return task.iteration_id() == task_->iteration_id();
        }))
      return true;
  }
  ABSL_LOG(WARNING) << "No other worker can finish the epoch of task " << task_->task_id()
                    << ", so TensorFlow's dispatcher will wait for a worker at "
                    << task_->worker_address();
  return false;
}

void TaskSupervisor::ForecastEnd(absl::Duration remaining) const {
  wire::ForecastEndRequest request;
  request.set_iteration_id(task_->iteration_id());
  request.set_remaining_ms(absl::ToInt64Milliseconds(remaining));
  runtime_->client.Send(runtime_->dispatcher, methods::kForecastEnd, request,
                        {.attempt_timeout = absl::Seconds(1)}, [](const auto& /*only_a_hint*/) {});
}

}  // namespace feedline
