#include "engine/tensorflow/graph_edits.h"

#include <algorithm>
#include <string>

#include "absl/strings/strip.h"
#include "engine/tensorflow/units/graph/graph_editor.h"
#include "tensorflow/core/framework/attr_value.pb.h"
#include "tensorflow/core/framework/dataset_options.pb.h"
#include "tensorflow/core/framework/function.pb.h"
#include "tensorflow/core/framework/node_def.pb.h"

namespace feedline {
namespace {

using tensorflow::GraphDef;
using tensorflow::NodeDef;

constexpr const char* kOptionsOp = "OptionsDataset";
constexpr const char* kOptionsAttribute = "serialized_options";

// TensorFlow takes the last, if there are several.
NodeDef* FindReturn(GraphDef& graph) {
  NodeDef* found = nullptr;
  for (NodeDef& node : *graph.mutable_node()) {
    if (node.op() == "_Retval") found = &node;
  }
  return found;
}

NodeDef* FindInput(GraphDef& graph, const NodeDef& consumer) {
  if (consumer.input().empty()) return nullptr;
  const std::string_view name = absl::StripSuffix(consumer.input(0), ":0");
  const auto found = std::ranges::find(*graph.mutable_node(), name, &NodeDef::name);
  return found == graph.mutable_node()->end() ? nullptr : &*found;
}

bool IsCompressionMap(const GraphDef& graph, const NodeDef& node) {
  const bool is_map = node.op() == "ParallelMapDatasetV2" || node.op() == "MapDataset";
  if (!is_map || node.input().empty() || !node.attr().contains("f")) return false;
  const std::string& name = node.attr().at("f").func().name();
  return std::ranges::any_of(graph.library().function(), [&](const auto& function) {
    return function.signature().name() == name &&
           std::ranges::count(function.node_def(), "CompressElement", &NodeDef::op) > 0;
  });
}

}  // namespace

absl::StatusOr<GraphDef> ParseDatasetGraph(std::string_view bytes) {
  GraphDef graph;
  if (!graph.ParseFromString(bytes)) {
    return absl::InvalidArgumentError("The dataset's graph is not a valid GraphDef.");
  }
  const NodeDef* result = FindReturn(graph);
  if (result == nullptr || result->input().empty()) {
    return absl::NotFoundError(
        "Failed to find a _Retval op in the given dataset. Register it through TensorFlow's API.");
  }
  return graph;
}

bool BypassCompressionMap(GraphDef& graph) {
  NodeDef* consumer = FindReturn(graph);
  NodeDef* last = FindInput(graph, *consumer);
  // In debug mode the client sets options after the map.
  if (last != nullptr && last->op() == kOptionsOp) {
    consumer = last;
    last = FindInput(graph, *consumer);
  }
  if (last == nullptr || !IsCompressionMap(graph, *last)) return false;
  consumer->set_input(0, last->input(0));
  return true;
}

absl::Duration SleepIn(GraphDef& graph) {
  constexpr std::string_view kSleepOp = "SleepDataset";
  const int64_t count = std::ranges::count(graph.node(), kSleepOp, &NodeDef::op);
  if (count == 0) return absl::ZeroDuration();
  const tf_units::GraphEditor editor(graph);
  absl::Duration sum;
  for (const NodeDef& node : graph.node()) {
    if (node.op() == kSleepOp)
      sum += absl::Microseconds(editor.IntegerArgument(node, "sleep_microseconds").value_or(0));
  }
  return sum / count;
}

void LimitResources(GraphDef& graph, int64_t ram_budget, int cpus, bool for_snapshot) {
  tensorflow::data::Options chosen;
  for (const NodeDef& node : graph.node()) {
    if (node.op() == kOptionsOp && node.attr().contains(kOptionsAttribute)) {
      // TensorFlow reports options that do not parse when it builds their node.
      std::ignore = chosen.MergeFromString(node.attr().at(kOptionsAttribute).s());
    }
  }
  const auto lower = [](auto users, auto most) { return users > 0 && users < most ? users : most; };
  tensorflow::data::Options ours;
  // tf.data gives each iterator a pool for life, unless the size is negative.
  if (chosen.threading_options().private_threadpool_size() == 0)
    ours.mutable_threading_options()->set_private_threadpool_size(-1);
  ours.mutable_autotune_options()->set_ram_budget(
      lower(chosen.autotune_options().ram_budget(), ram_budget));
  if (cpus > 0) {
    ours.mutable_autotune_options()->set_cpu_budget(
        lower(chosen.autotune_options().cpu_budget(), cpus));
    ours.mutable_threading_options()->set_private_threadpool_size(
        lower(chosen.threading_options().private_threadpool_size(), cpus));
    ours.mutable_threading_options()->set_max_intra_op_parallelism(
        lower(chosen.threading_options().max_intra_op_parallelism(), cpus));
  }
  if (!for_snapshot) {
    ours.mutable_optimization_options()->set_inject_prefetch(
        chosen.optimization_options().inject_prefetch());
  }

  NodeDef& result = *FindReturn(graph);
  NodeDef& node = *graph.add_node();
  node.set_name("feedline/options");
  node.set_op(kOptionsOp);
  node.add_input(result.input(0));
  auto& attributes = *node.mutable_attr();
  attributes[kOptionsAttribute].set_s(ours.SerializeAsString());
  // The op must have these two, but its kernel takes both from its input.
  attributes["output_types"].mutable_list()->add_type(tensorflow::DT_VARIANT);
  attributes["output_shapes"].mutable_list()->add_shape()->set_unknown_rank(true);
  result.set_input(0, node.name());
}

}  // namespace feedline
