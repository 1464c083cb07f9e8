#pragma once

#include <stop_token>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "services/worker/runtime/runtime.h"
#include "services/worker/server/dispatcher_link.h"
#include "services/worker/task/task_table.h"

namespace feedline {

// Takes a registered worker out of its cluster: serves what its tasks hold, for up to `timeout`,
// and then says goodbye to the dispatcher. Blocks, and returns promptly once `stop` is signalled.
// It does not wait for trainers once `may_be_read` has been false for a moment.
void DrainWorker(WorkerRuntime& runtime, TaskTable& tasks, SnapshotWriters& snapshots,
                 DispatcherLink& link, absl::Duration timeout,
                 absl::FunctionRef<bool()> may_be_read, const std::stop_token& stop);

}  // namespace feedline
