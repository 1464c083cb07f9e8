#pragma once

#include <cstdint>
#include <string_view>

namespace feedline {

// Which engine runs a dataset. Every dataset travels as a GraphDef, since TensorFlow's dispatcher
// carries nothing else. Those of the other kinds have one node, whose op is one of these.
enum class DatasetKind : uint8_t { kTensorFlow, kSynthetic, kCustom };

inline constexpr std::string_view kSyntheticOp = "FeedlineSyntheticDataset";
inline constexpr std::string_view kCustomOp = "FeedlineCustomDataset";
inline constexpr std::string_view kRepeatingCustomOp = "FeedlineCustomRepeatDataset";

// Reads only the op of the first node, so it is quick for a graph of any size.
DatasetKind KindOfGraph(std::string_view graph);

std::string_view KindName(DatasetKind kind);

}  // namespace feedline
