#pragma once

#include "feedline/mutex.h"
#include "feedline/wire/status.pb.h"
#include "services/admin/survey.h"
#include "services/worker/production/rate_window.h"
#include "services/worker/runtime/runtime.h"
#include "services/worker/task/task_table.h"

namespace feedline {

// Says how a worker and its tasks are doing. Thread-safe; nothing here blocks.
class Reporter {
 public:
  Reporter(WorkerRuntime& runtime, const TaskTable& tasks);

  // For the dispatcher.
  wire::WorkerReport Report();

  // The cluster as this worker alone sees it. `self` has no load yet.
  Survey TakeSurvey(wire::WorkerStatus self);

 private:
  wire::WorkerLoad DescribeLoad();

  WorkerRuntime& runtime_;
  const TaskTable& tasks_;
  const absl::Duration cpu_at_start_;
  Mutex mutex_;
  // CPU seconds, elements and bytes.
  RateWindow<3> window_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
