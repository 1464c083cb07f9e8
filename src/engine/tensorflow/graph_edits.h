#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "tensorflow/core/framework/graph.pb.h"

// Changes to a dataset's graph before TensorFlow builds it.
namespace feedline {

// Also checks that the graph returns a dataset, which the functions below rely on.
absl::StatusOr<tensorflow::GraphDef> ParseDatasetGraph(std::string_view bytes);

// Bypasses the map with which a client ends a compressed dataset. TensorFlow's own rewrite takes
// the first such map anywhere in the graph, even one that is part of the user's pipeline.
// Returns whether there was one.
bool BypassCompressionMap(tensorflow::GraphDef& graph);

// Limits the memory and the threads that a pipeline uses. It caps autotuning at `ram_budget`. It
// also stops tf.data from appending a prefetch, which would only duplicate the task's queue. If the
// user set a lower budget or made a choice on prefetching, that is kept. A snapshot's pipeline
// keeps the prefetch, since its name is in every key of a checkpoint.
//
// If `cpus` is positive, it caps the autotuner's cores and the pipeline's threads in the same way.
// Otherwise ops run on the dataset's runner, unless the user has sized a private pool.
void LimitResources(tensorflow::GraphDef& graph, int64_t ram_budget, int cpus, bool for_snapshot);

// The pause of the graph's SleepDataset, or the mean if it has several, or zero.
absl::Duration SleepIn(tensorflow::GraphDef& graph);

}  // namespace feedline
