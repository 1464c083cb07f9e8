#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace feedline {

// How the workers divide a dataset. The meanings and the numbers are those of TensorFlow's
// ShardingPolicy.
enum class ShardingPolicy : uint8_t { kOff, kDynamic, kFile, kData, kFileOrData, kHint };

// Whether elements are compressed. These match TensorFlow's compression=None, "AUTO" and "SNAPPY".
enum class Compression : uint8_t { kOff, kAuto, kSnappy };

// Special values for the size of a dataset, or of a part of one.
inline constexpr int64_t kEndlessSize = -1;
inline constexpr int64_t kUnknownSize = -2;

// The facts about a dataset that Client::Register stores with it, and Client::Describe returns.
struct DatasetInfo {
  // A serialized tensorflow.StructuredValue, or empty.
  std::string element_spec;
  // Unless this is kOff, a TensorFlow graph must end with TensorFlow's compression map.
  Compression compression = Compression::kOff;
  int64_t cardinality = kUnknownSize;
  // Set by Client::Describe. Whether a dynamically sharded epoch has exactly `cardinality`
  // elements, however many workers there are. On TensorFlow's servers, a stage such as `batch` can
  // change that number.
  bool keeps_cardinality = false;
  // Set by Client::Describe. Whether the servers can give ranks equal steps.
  bool serves_ranks = false;
};

// A dataset for an Engine of your own. Every dataset travels as a GraphDef, so this one travels as
// a graph of one node.
struct CustomDataset {
  // Returns the graph to pass to Client::Register.
  std::string ToGraph() const;

  // Recovers the dataset from the graph that an engine is given. Returns nullopt if `graph` is not
  // a CustomDataset's.
  static std::optional<CustomDataset> FromGraph(std::string_view graph);

  // Any bytes, which only the engine reads.
  std::string description;
  // Whether a pipeline may Reset a source of splits, to make another pass over it. If so, a dead
  // worker's part of an epoch cannot be redone.
  bool repeats = false;
};

}  // namespace feedline
