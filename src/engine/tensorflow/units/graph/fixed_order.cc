#include "engine/tensorflow/units/graph/fixed_order.h"

#include <algorithm>
#include <string>

namespace feedline::tf_units {
namespace {

// `scope` is the function that holds the node, or null.
void FixOrderOf(tf::NodeDef& node, tf::FunctionDef* scope, GraphEditor& editor,
                int64_t cycle_length) {
  constexpr int64_t kAutotune = -1;
  if (!MakesDataset(node)) return;
  const auto argument = [&](std::string_view name) {
    return scope == nullptr ? editor.IntegerArgument(node, name)
                            : Integer(ProducerIn(*scope, InputOf(node, name)));
  };
  const auto replace = [&](std::string_view name, const tf::Tensor& value) {
    SetInput(node, name,
             scope == nullptr ? editor.Add(NewConstant(value))
                              : AddNode(*scope, NewConstant(value), "output"));
  };
  auto& attributes = *node.mutable_attr();
  if (attributes.contains("deterministic")) attributes["deterministic"].set_s("true");
  if (attributes.contains("sloppy")) attributes["sloppy"].set_b(false);
  if (InputsOf(node, "sloppy").has_value()) replace("sloppy", tf::Tensor(false));
  if (argument("cycle_length") == kAutotune) {
    replace("cycle_length",
            tf::Tensor(std::max(cycle_length, argument("num_parallel_calls").value_or(1))));
  }
}

}  // namespace

void FixOrder(GraphEditor& editor, int64_t cycle_length) {
  tf::GraphDef& graph = editor.graph();
  for (int i = 0, count = graph.node_size(); i < count; ++i)
    FixOrderOf(*graph.mutable_node(i), nullptr, editor, cycle_length);
  for (tf::FunctionDef& function : *graph.mutable_library()->mutable_function()) {
    for (int i = 0, count = function.node_def_size(); i < count; ++i)
      FixOrderOf(*function.mutable_node_def(i), &function, editor, cycle_length);
  }
}

}  // namespace feedline::tf_units
