#include "engine/graph.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/nesting.h"
#include "engine/python_ops.h"
#include "feedline/wire/graph.pb.h"
#include "reactor/macros.h"
#include "transfer/datasets/op_names.h"
#include "transfer/datasets/split_hazard.h"

namespace feedline {
namespace {

DatasetTraits Analyze(wire::GraphDef graph, DatasetKind kind) {
  DatasetTraits traits{.kind = kind, .keeps_cardinality = kind != DatasetKind::kCustom};
  // Only these stages see splits. Those inside a function run afresh for each of its calls.
  for (const wire::NodeDef& node : graph.node()) {
    const std::string& op = node.op();
    if (IsOneOf(op, {"RepeatDataset", "ShuffleAndRepeatDataset", kRepeatingCustomOp}))
      traits.may_repeat = true;
    if (IsOneOf(op, {"TakeDataset", "TakeWhileDataset"})) traits.may_stop_early = true;
    if (absl::StrContains(op, "Dataset") &&
        !IsOneOf(op, {"RangeDataset", "TensorSliceDataset", "MapDataset", "ParallelMapDataset",
                      "ShuffleDataset", "PrefetchDataset", "OptionsDataset", kSyntheticOp}))
      traits.keeps_cardinality = false;
  }
  traits.split_hazard = FindSplitHazard(graph);
  traits.fingerprints = FingerprintGraph(std::move(graph));
  return traits;
}

bool IsLookupTable(std::string_view op) {
  return IsOneOf(
      op, {"HashTable", "MutableHashTable", "MutableDenseHashTable", "MutableHashTableOfTensors"});
}

absl::StatusOr<wire::GraphDef> ParseGraph(std::string_view graph) {
  wire::GraphDef parsed;
  if (!parsed.ParseFromString(graph)) {
    return absl::InvalidArgumentError(
        absl::StrCat("The dataset's graph (", graph.size(),
                     " bytes) is not a valid GraphDef. Register it through TensorFlow's API."));
  }
  FL_RETURN_IF_ERROR(CheckNesting(parsed));
  return parsed;
}

std::string SerializeRepeatably(const wire::GraphDef& graph) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream string(&bytes);
    google::protobuf::io::CodedOutputStream stream(&string);
    stream.SetSerializationDeterministic(true);
    graph.SerializeToCodedStream(&stream);
  }
  return bytes;
}

}  // namespace

absl::Status CheckGraph(std::string_view graph) { return ParseGraph(graph).status(); }

absl::StatusOr<PreparedGraph> PrepareGraph(std::string_view graph) {
  FL_ASSIGN_OR_RETURN(wire::GraphDef parsed, ParseGraph(graph));
  PreparedGraph prepared;
  const auto visit = [&prepared](wire::NodeDef& node) {
    node.clear_device();
    prepared.portability.Update(CheckNotPythonOp(node.op()));
  };
  for (wire::NodeDef& node : *parsed.mutable_node()) {
    visit(node);
    // Otherwise the table belongs to its kernel, which is gone once the dataset is built.
    if (IsLookupTable(node.op())) (*node.mutable_attr())["use_node_name_sharing"].set_b(true);
  }
  if (parsed.has_library()) {
    for (wire::FunctionDef& function : *parsed.mutable_library()->mutable_function()) {
      for (wire::NodeDef& node : *function.mutable_node_def()) visit(node);
    }
  }
  prepared.bytes = SerializeRepeatably(parsed);
  static_cast<DatasetTraits&>(prepared) = Analyze(std::move(parsed), KindOfGraph(prepared.bytes));
  return prepared;
}

DatasetTraits TraitsOfGraph(std::string_view graph) {
  wire::GraphDef parsed;
  if (!parsed.ParseFromString(graph)) {
    parsed.Clear();
    (*parsed.add_node()->mutable_attr())["value"].set_s(graph);
  }
  return Analyze(std::move(parsed), KindOfGraph(graph));
}

}  // namespace feedline
