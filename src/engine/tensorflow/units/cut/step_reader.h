#pragma once

#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "engine/tensorflow/units/cut/step.h"
#include "tensorflow/core/framework/dataset_options.pb.h"

namespace feedline::tf_units {

struct Steps {
  Step last;
  // All that the pipeline set, merged.
  tf::data::Options options;
};

// Says whether the cache with this file name is complete.
using CacheCheck = std::function<bool(const std::string&)>;

// Reads a graph's pipeline. It splits fused ops, and leaves out options, stages that change nothing
// and caches that have yet to be filled. A static shard keeps its caches, since one task reads it
// all.
absl::StatusOr<Steps> ReadSteps(GraphEditor& editor, const CacheCheck& is_complete,
                                bool static_shard);

// The node that batches each window of a group_by_window, if its function does no more. Else null.
const tf::NodeDef* BatchOfWindows(const tf::FunctionDef& reduce);

}  // namespace feedline::tf_units
