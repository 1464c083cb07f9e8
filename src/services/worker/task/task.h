#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "feedline/service.h"
#include "feedline/wire/common.pb.h"
#include "services/worker/feeds/feed.h"
#include "services/worker/production/producer.h"
#include "services/worker/runtime/runtime.h"
#include "services/worker/task/task_lifecycle.h"
#include "services/worker/task/task_pipeline.h"

namespace feedline {

// One epoch on this worker: a producer, the feed that its definition asks for, and a life cycle.
// Its end is reported only when every element has been delivered, since the dispatcher may then end
// the epoch.
//
// Thread-safe; nothing here blocks. Events take effect on the task's loop, in the order of the
// calls. Reads after the first go straight to the feed. Cancel the task before destroying it.
class Task : public std::enable_shared_from_this<Task> {
 public:
  using Stage = TaskLifecycle::Stage;

  static std::shared_ptr<Task> Create(std::shared_ptr<WorkerRuntime> runtime,
                                      wire::TaskDef definition);

  const wire::TaskDef& definition() const { return *definition_; }
  Stage stage() const { return stage_; }
  absl::Duration time_per_element() const { return producer_->time_per_element(); }
  // Nullopt before the first read.
  std::optional<wire::TaskLoad> DescribeLoad() const;

  void GetElement(const wire::GetElementRequest& request, ElementCall call);
  // Takes a stream whose first request was `open`. `remote` says that it is from another machine.
  void Subscribe(std::shared_ptr<ReaderStream> stream, wire::StreamRequest open, bool remote);

  // Lets the task start whether or not the worker has room for it.
  void OnEpochNearEnd();

  // Call Drain once, and then PollDrain until the task is completed or abandoned.
  void Drain();
  void PollDrain();

  // Cancels a task that has not completed, and tells the dispatcher.
  void Abandon(const absl::Status& reason);

  // Fails the waiting and later reads with `reason`, and frees the pipeline, without a report.
  void Cancel(const absl::Status& reason);

 private:
  Task(std::shared_ptr<WorkerRuntime> runtime, wire::TaskDef definition);
  void Assemble();
  EventLoop& loop() const { return runtime_->loops.For(definition_->task_id()); }
  void Post(Callback event);

  // These run on the task's loop. An abandoned task's reads fail with `reason`.
  void Apply(TaskLifecycle::Effect effect,
             const absl::Status& reason = absl::UnavailableError("The worker is draining."));
  void ReportEnd();
  void Report(wire::TaskReport::Event event);
  void EndUnits(wire::TaskReport::Event event);
  void ReportAbandoned(size_t queued_elements);

  const std::shared_ptr<WorkerRuntime> runtime_;
  const std::shared_ptr<const wire::TaskDef> definition_;
  // These three are constant after Assemble.
  std::shared_ptr<TaskPipeline> pipeline_;
  std::shared_ptr<Producer> producer_;
  std::shared_ptr<Feed> feed_;

  // It belongs to the task's loop, which copies its stage for the other threads.
  TaskLifecycle lifecycle_;
  std::atomic<Stage> stage_ = Stage::kUnread;
};

}  // namespace feedline
