#pragma once

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "feedline/wire/common.pb.h"
#include "services/worker/production/producer.h"
#include "services/worker/runtime/runtime.h"
#include "units/supply.h"

namespace feedline {

// Adds the worker's address to an error of the task's pipeline, since a reader has many workers.
absl::Status NamingWorker(const absl::Status& error, const wire::TaskDef& task);

// Refuses counts and indices that are out of range.
absl::Status CheckTaskDefinition(const wire::TaskDef& task);

// Asks the dispatcher for what `task` leaves out, and builds its pipeline. Blocks. `calls` is
// for the calls to the dispatcher. The definition has been checked. `admit` gets the graph's size,
// and says whether to go on. If `units` is set, the result is a UnitPipeline, but for a
// static shard that the engine has no plan for.
absl::StatusOr<OpenPipeline> OpenTaskPipeline(
    WorkerRuntime& runtime, const wire::TaskDef& task, SplitSources splits,
    std::shared_ptr<UnitSupply> units, const CallOptions& calls,
    absl::FunctionRef<absl::StatusOr<bool>(size_t)> admit);

}  // namespace feedline
