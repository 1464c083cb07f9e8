#include "feedline/dataset.h"

#include <google/protobuf/io/coded_stream.h>

#include <utility>

#include "feedline/wire/graph.pb.h"
#include "transfer/datasets/dataset_kind.h"

namespace feedline {
namespace {

constexpr const char* kDescriptionAttribute = "description";

}  // namespace

DatasetKind KindOfGraph(std::string_view graph) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(graph.data()),
                                               static_cast<int>(graph.size()));
  // Feedline writes its own graphs as: the node, the node's name, and its op.
  const auto length_of = [&input](int field) -> std::optional<int> {
    int length = 0;
    const uint32_t length_delimited = static_cast<uint32_t>(field) << 3U | 2U;
    if (input.ReadTag() != length_delimited || !input.ReadVarintSizeAsInt(&length)) return {};
    return length;
  };
  std::string op;
  if (!length_of(wire::GraphDef::kNodeFieldNumber) ||
      !input.Skip(length_of(wire::NodeDef::kNameFieldNumber).value_or(-1)) ||
      !input.ReadString(&op, length_of(wire::NodeDef::kOpFieldNumber).value_or(-1)))
    return DatasetKind::kTensorFlow;
  if (op == kSyntheticOp) return DatasetKind::kSynthetic;
  return op == kCustomOp || op == kRepeatingCustomOp ? DatasetKind::kCustom
                                                     : DatasetKind::kTensorFlow;
}

std::string_view KindName(DatasetKind kind) {
  if (kind == DatasetKind::kTensorFlow) return "tensorflow";
  return kind == DatasetKind::kSynthetic ? "synthetic" : "custom";
}

std::string CustomDataset::ToGraph() const {
  wire::GraphDef graph;
  wire::NodeDef& node = *graph.add_node();
  node.set_name("dataset");
  node.set_op(repeats ? kRepeatingCustomOp : kCustomOp);
  (*node.mutable_attr())[kDescriptionAttribute].set_s(description);
  return graph.SerializeAsString();
}

std::optional<CustomDataset> CustomDataset::FromGraph(std::string_view graph) {
  wire::GraphDef parsed;
  if (!parsed.ParseFromString(graph) || parsed.node_size() != 1) return std::nullopt;
  wire::NodeDef& node = *parsed.mutable_node(0);
  if (node.op() != kCustomOp && node.op() != kRepeatingCustomOp) return std::nullopt;
  return CustomDataset{std::move(*(*node.mutable_attr())[kDescriptionAttribute].mutable_s()),
                       node.op() == kRepeatingCustomOp};
}

}  // namespace feedline
