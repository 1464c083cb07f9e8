#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "feedline/wire/common.pb.h"
#include "services/worker/production/lane_supply.h"
#include "services/worker/production/producer.h"
#include "services/worker/production/unit_reporter.h"
#include "services/worker/runtime/runtime.h"
#include "services/worker/task/task_lifecycle.h"
#include "services/worker/task/task_splits.h"

namespace feedline {

// Whether each of the task's elements goes to one reader, so that the task can end.
inline bool IsFirstCome(const wire::TaskDef& task) {
  return !task.has_num_consumers() && !task.use_cross_trainer_cache();
}

// The part of a task that may block, which the task's producer runs on the pool. It gets the task
// admitted, builds the pipeline, and finds out how the pipeline ended. The public methods are
// thread-safe, and do not block. Create it with std::make_shared.
class TaskPipeline : public std::enable_shared_from_this<TaskPipeline> {
 public:
  // These run on the pool.
  struct Hooks {
    // The task has begun to wait for admission.
    std::function<void()> on_unadmitted;
    // The pipeline has ended, and its queue is about to.
    std::function<void(PipelineEnd)> on_ended;
  };

  // With a `lane`, it runs only that. A task may have several.
  TaskPipeline(std::shared_ptr<WorkerRuntime> runtime, std::shared_ptr<const wire::TaskDef> task,
               Hooks hooks, std::shared_ptr<LaneSupply> lane = nullptr)
      : runtime_(std::move(runtime)),
        task_(std::move(task)),
        hooks_(std::move(hooks)),
        lane_(std::move(lane)) {}

  // Call it once, first. The producer keeps this object alive.
  std::shared_ptr<Producer> MakeProducer();

  // A task has at most one of these.
  TaskSplits* splits() const { return splits_.get(); }
  const std::shared_ptr<UnitReporter>& units() const { return units_; }

  // Admits the task, if it is waiting, whether or not it fits.
  void WaiveAdmission() { runtime_->admission->Waive(admission_id_); }
  // What the task lacks while it waits for admission, or else empty.
  std::string shortage() const { return runtime_->admission->Shortage(admission_id_); }

  // Nullopt before the first read.
  std::optional<wire::TaskLoad> DescribeLoad() const;

  // Ends the pipeline early, unless it will reach its own end without losing anything.
  void Drain();

 private:
  std::shared_ptr<UnitReporter> MakeReporter(const std::shared_ptr<Producer>& producer) const;
  // Whether the task can stop at any record, and leave the rest to other workers.
  bool others_take_over() const {
    return units_ != nullptr &&
           task_->processing_mode_def().sharding_policy() == wire::ProcessingModeDef::DYNAMIC;
  }
  void AddLabel(Pipeline& pipeline, Producer::Item& item) const;
  absl::StatusOr<OpenPipeline> Open(const std::stop_token& stop);
  absl::StatusOr<bool> Admit(size_t graph_bytes);
  absl::StatusOr<std::optional<Element>> Next(Pipeline& pipeline);
  absl::Status OnEnded(const std::stop_token& stop);
  PipelineEnd JudgeEnd(const std::stop_token& stop) const;
  bool AnotherWorkerCarriesOn(const std::stop_token& stop) const;
  void ForecastEnd(absl::Duration remaining) const;

  const std::shared_ptr<WorkerRuntime> runtime_;
  const std::shared_ptr<const wire::TaskDef> task_;
  const Hooks hooks_;
  const std::shared_ptr<LaneSupply> lane_;
  const Admission::Id admission_id_ = runtime_->admission->NewId();
  std::stop_source drain_;
  // These four are constant after MakeProducer.
  std::weak_ptr<Producer> producer_;
  std::function<void()> on_stalled_;
  std::shared_ptr<TaskSplits> splits_;
  std::shared_ptr<UnitReporter> units_;
  // Only the producer's thread uses these.
  std::optional<std::stop_callback<std::function<void()>>> stop_units_;
  bool endless_ = false;
  bool labelled_ = false;
  bool cut_short_ = false;
};

}  // namespace feedline
