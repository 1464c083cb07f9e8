#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/types.pb.h"

// Ops without state, whose results follow from a record's key and a salt. These return nodes
// without a name.
namespace feedline::tf_units {

// Runs `op`, which has the attributes `seed` and `seed2`, with seeds of its own for each key. All
// its outputs are in one list called "output". It has the control inputs of `op`.
absl::StatusOr<tensorflow::NodeDef> KeyedOp(const tensorflow::NodeDef& op, const std::string& key,
                                            uint64_t salt);

// Its output, called "value", has the type and shape of `value`, and is a hash of that and the key.
tensorflow::NodeDef MixNode(const std::string& value, tensorflow::DataType type,
                            const std::string& key, uint64_t salt);

}  // namespace feedline::tf_units
