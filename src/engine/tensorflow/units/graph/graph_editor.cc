#include "engine/tensorflow/units/graph/graph_editor.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace feedline::tf_units {

GraphEditor::GraphEditor(tf::GraphDef& graph) : graph_(graph) {
  for (tf::NodeDef& node : *graph.mutable_node()) {
    nodes_[node.name()] = &node;
    if (node.op() == "_Retval") result_ = &node;
  }
  for (const tf::FunctionDef& function : graph.library().function())
    functions_[function.signature().name()] = &function;
}

tf::NodeDef* GraphEditor::Producer(std::string_view input) const {
  const auto found = nodes_.find(ProducerName(input));
  return found == nodes_.end() ? nullptr : found->second;
}

const tf::FunctionDef* GraphEditor::Function(std::string_view name) const {
  const auto found = functions_.find(name);
  return found == functions_.end() ? nullptr : found->second;
}

std::optional<int64_t> GraphEditor::IntegerArgument(const tf::NodeDef& node,
                                                    std::string_view argument) const {
  return Integer(Producer(InputOf(node, argument)));
}

std::string GraphEditor::Add(tf::NodeDef node) {
  node.set_name(absl::StrCat("feedline/", node.op(), "/", graph_.node_size()));
  node.clear_experimental_type();
  tf::NodeDef& added = *graph_.add_node() = std::move(node);
  nodes_[added.name()] = &added;
  return added.name();
}

std::string GraphEditor::AddInteger(int64_t value) { return Add(NewConstant(tf::Tensor(value))); }

tf::FunctionDef& GraphEditor::Add(tf::FunctionDef function) {
  tf::FunctionDefLibrary& library = *graph_.mutable_library();
  absl::StrAppend(function.mutable_signature()->mutable_name(), "_feedline_",
                  library.function_size());
  tf::FunctionDef& added = *library.add_function() = std::move(function);
  functions_[added.signature().name()] = &added;
  return added;
}

}  // namespace feedline::tf_units
