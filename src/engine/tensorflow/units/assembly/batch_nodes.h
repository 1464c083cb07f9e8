#pragma once

#include <optional>

#include "engine/tensorflow/units/cut/step.h"
#include "tensorflow/core/framework/dataset_options.pb.h"

// The forms that the tail's batching stage takes.
namespace feedline::tf_units {

// Whether tf.data's rewrites would fuse the two. They cannot do so in the tail, where a stage of
// ours precedes any batch that is not fused.
bool WouldFuse(const Step& map, const Step& batch, const tf::data::Options& options);

// The node that does both.
tf::NodeDef Fuse(const Step& map, const Step& batch, GraphEditor& editor);

// Makes a step of the kind kBuckets batch one more component, an integer that ends its records.
void BatchSerialsToo(Step& buckets, GraphEditor& editor);

}  // namespace feedline::tf_units
