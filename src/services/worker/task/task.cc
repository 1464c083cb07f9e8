#include "services/worker/task/task.h"

#include <utility>

#include "services/worker/runtime/dispatcher_calls.h"
#include "services/worker/task/lane_task.h"
#include "services/worker/task/pipeline_task.h"
#include "transfer/methods.h"
#include "units/reading.h"

namespace feedline {

std::shared_ptr<Task> Task::Create(std::shared_ptr<WorkerRuntime> runtime,
                                   wire::TaskDef definition) {
  std::shared_ptr<Task> task;
  if (UsesLanes(definition.units().reading())) {
    task = std::make_shared<LaneTask>(std::move(runtime), std::move(definition));
  } else {
    task = std::make_shared<PipelineTask>(std::move(runtime), std::move(definition));
  }
  task->Assemble();
  return task;
}

Task::Task(std::shared_ptr<WorkerRuntime> runtime, wire::TaskDef definition)
    : runtime_(std::move(runtime)),
      definition_(std::make_shared<wire::TaskDef>(std::move(definition))) {}

void Task::Post(Callback event) {
  loop().Post(
      [alive = shared_from_this(), event = std::move(event)]() mutable { std::move(event)(); });
}

void Task::Report(wire::TaskReport::Event event) {
  wire::TaskReport report;
  report.set_task_id(definition_->task_id());
  report.set_worker_uid(runtime_->uid);
  report.set_event(event);
  TellDispatcher(*runtime_, methods::kReportTask, report);
}

}  // namespace feedline
