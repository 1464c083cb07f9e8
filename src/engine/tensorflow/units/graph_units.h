#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/units.h"
#include "tensorflow/core/framework/graph.pb.h"

// Divides a dataset's graph into units. The graph must come from ParseDatasetGraph.
namespace feedline {

// `graph` takes the place of the request's. Blocks, since it looks for the files of caches.
absl::StatusOr<UnitPlan> PlanGraph(tensorflow::GraphDef graph, const PlanRequest& request);

using GraphRunner =
    absl::FunctionRef<absl::StatusOr<std::unique_ptr<Pipeline>>(tensorflow::GraphDef&)>;

// Rewrites the graph to read the task's units, and has `run` make a pipeline of that.
absl::StatusOr<std::unique_ptr<UnitPipeline>> RunGraphOnUnits(tensorflow::GraphDef graph,
                                                              const UnitTask& task,
                                                              GraphRunner run);

}  // namespace feedline
