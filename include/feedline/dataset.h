#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace feedline {

// TensorFlow's, with its meanings and numbers.
enum class ShardingPolicy : uint8_t { kOff, kDynamic, kFile, kData, kFileOrData, kHint };

// TensorFlow's compression=None, "AUTO" and "SNAPPY".
enum class Compression : uint8_t { kOff, kAuto, kSnappy };

// The sizes of a dataset, or of a part of one, that are not counts.
inline constexpr int64_t kEndlessSize = -1;
inline constexpr int64_t kUnknownSize = -2;

struct DatasetInfo {
  // A serialized tensorflow.StructuredValue, or empty.
  std::string element_spec;
  // Unless it is off, a TensorFlow graph must end with TensorFlow's compression map.
  Compression compression = Compression::kOff;
  int64_t cardinality = kUnknownSize;
  // From Describe: a dynamically sharded epoch has exactly `cardinality` elements, however many
  // workers there are. On TensorFlow's servers a stage such as `batch` can change that number.
  bool keeps_cardinality = false;
  // From Describe: the servers can give ranks equal steps.
  bool serves_ranks = false;
};

// A dataset for an Engine of your own. Every dataset travels as a GraphDef, so this one travels as
// a graph of one node.
struct CustomDataset {
  // For Client::Register.
  std::string ToGraph() const;

  // For the engine. Nullopt if `graph` is any other.
  static std::optional<CustomDataset> FromGraph(std::string_view graph);

  // Any bytes, which only the engine reads.
  std::string description;
  // Whether a pipeline may Reset a source of splits, to make another pass over it. Such a dataset
  // cannot have a lost worker's part of an epoch redone.
  bool repeats = false;
};

}  // namespace feedline
