#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "feedline/wire/common.pb.h"
#include "feedline/wire/extension.pb.h"
#include "services/worker/production/producer.h"
#include "services/worker/runtime/runtime.h"
#include "services/worker/task/task_splits.h"

namespace feedline {

// Watches over one task's pipeline, decides what its end means, and tells the dispatcher. A task
// that was cut short must never pass for one that ended. Thread-safe.
class TaskSupervisor : public std::enable_shared_from_this<TaskSupervisor> {
 public:
  TaskSupervisor(std::shared_ptr<WorkerRuntime> runtime, std::shared_ptr<const wire::TaskDef> task)
      : runtime_(std::move(runtime)), task_(std::move(task)) {}

  // Call it once, first. The producer keeps this object alive.
  std::shared_ptr<Producer> MakeProducer();

  // Whether each element goes to one reader, and the task can end.
  bool first_come() const {
    return !task_->has_num_consumers() && !task_->use_cross_trainer_cache();
  }

  void CountServed(int64_t elements) { *served_ += elements; }

  // Lets the task start whether or not it fits, since it will soon be over.
  void WaiveAdmission();
  // What it lacks while it waits for admission, or else empty.
  std::string shortage() const { return runtime_->admission->Shortage(admission_id_); }

  // Brings the pipeline to an end, unless it will sooner or later come to its own with nothing
  // lost.
  void Drain();

  // Whether the pipeline has come to an end that readers may be told of.
  bool ended_cleanly() const { return first_come() && ending_ != wire::TaskReport::ABANDONED; }

  // Only the first of these two takes effect. The one needs a clean end and an empty queue, and the
  // other a cancelled producer.
  void ReportEnd();
  void ReportAbandoned(size_t queued_elements);
  bool reported() const { return reported_; }

 private:
  class SupervisedPipeline;

  absl::StatusOr<OpenPipeline> Open(const std::stop_token& stop);
  absl::StatusOr<bool> Admit(size_t graph_bytes);
  absl::Status OnPipelineEnded(const std::stop_token& stop);
  bool AnotherWorkerCarriesOn(const std::stop_token& stop) const;
  void ForecastEnd(absl::Duration remaining) const;

  const std::shared_ptr<WorkerRuntime> runtime_;
  const std::shared_ptr<const wire::TaskDef> task_;
  const Admission::Id admission_id_ = runtime_->admission->NewId();
  std::atomic<bool> admission_is_waived_ = false;
  std::weak_ptr<Producer> producer_;
  std::function<void()> on_stalled_;
  // Null unless the task is dynamically sharded.
  std::shared_ptr<TaskSplits> splits_;
  // Shared with splits_, which may outlive this object.
  const std::shared_ptr<std::atomic<int64_t>> served_ = std::make_shared<std::atomic<int64_t>>();
  std::atomic<bool> draining_ = false;
  std::atomic<bool> cut_short_ = false;
  std::atomic<bool> pipeline_ended_ = false;
  std::atomic<wire::TaskReport::Event> ending_ = wire::TaskReport::ABANDONED;
  std::atomic<bool> reported_ = false;
};

}  // namespace feedline
