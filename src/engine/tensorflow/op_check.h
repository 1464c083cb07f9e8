#pragma once

#include "absl/status/status.h"
#include "tensorflow/core/framework/graph.pb.h"

namespace feedline {

absl::Status CheckNoPythonOps(tensorflow::GraphDef& graph);

// Refuses a graph that needs a lookup table or a snapshot that this process does not have. Blocks.
absl::Status CheckInputsAreHere(const tensorflow::GraphDef& graph);

// Checks that this TensorFlow can run every node of a graph, which may come from a newer one.
//
// Drops an attribute that it lacks if that is in kNewerAttributes, and at its default. Any other is
// an error, where TensorFlow itself would ignore it and might compute something else.
absl::Status FitOpsToThisVersion(tensorflow::GraphDef& graph);

}  // namespace feedline
