#include "engine/tensorflow/units/graph/functions.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace feedline::tf_units {
namespace {

const tf::NodeDef* NodeNamed(const tf::FunctionDef& function, std::string_view name) {
  const auto found = std::ranges::find(function.node_def(), name, &tf::NodeDef::name);
  return found == function.node_def().end() ? nullptr : &*found;
}

void InsertParameter(google::protobuf::RepeatedPtrField<tf::OpDef::ArgDef>& parameters, int index,
                     const std::string& name, tf::DataType type) {
  tf::OpDef::ArgDef& parameter = *parameters.Add();
  parameter.set_name(name);
  parameter.set_type(type);
  for (int i = parameters.size() - 1; i > std::max(index, 0); --i)
    parameters.SwapElements(i, i - 1);
}

template <typename Map>
void MakeRoomAt(Map& by_argument, int index) {
  Map shifted;
  for (const auto& [argument, value] : by_argument)
    shifted[std::cmp_less(argument, index) ? argument : argument + 1] = value;
  by_argument = std::move(shifted);
}

}  // namespace

std::string_view OriginIn(const tf::FunctionDef& function, std::string_view input) {
  // Bounded, since a malformed function may have a cycle.
  for (int hops = 0; hops < 16; ++hops) {
    const tf::NodeDef* node = NodeNamed(function, ProducerName(input));
    if (node == nullptr || node->op() != "Identity" || node->input().empty()) break;
    input = node->input(0);
  }
  return input;
}

const tf::NodeDef* ProducerIn(const tf::FunctionDef& function, std::string_view input) {
  return NodeNamed(function, ProducerName(OriginIn(function, input)));
}

std::string FirstResult(const tf::FunctionDef& function) {
  if (function.signature().output_arg().empty()) return "";
  const auto found = function.ret().find(function.signature().output_arg(0).name());
  return found == function.ret().end() ? "" : found->second;
}

std::string AddNode(tf::FunctionDef& function, tf::NodeDef node, std::string_view output) {
  node.set_name(absl::StrCat("feedline/", function.node_def_size()));
  std::string reference = absl::StrCat(node.name(), ":", output, ":0");
  *function.add_node_def() = std::move(node);
  return reference;
}

std::string InsertArgument(tf::FunctionDef& function, int index, tf::DataType type) {
  auto& arguments = *function.mutable_signature()->mutable_input_arg();
  std::string name = absl::StrCat("feedline_argument_", arguments.size());
  InsertParameter(arguments, index, name, type);
  MakeRoomAt(*function.mutable_arg_attr(), index);
  MakeRoomAt(*function.mutable_resource_arg_unique_id(), index);
  function.mutable_attr()->erase("_input_shapes");
  return name;
}

void InsertResult(tf::FunctionDef& function, int index, tf::DataType type,
                  const std::string& value) {
  auto& results = *function.mutable_signature()->mutable_output_arg();
  const std::string name = absl::StrCat("feedline_result_", results.size());
  InsertParameter(results, index, name, type);
  (*function.mutable_ret())[name] = value;
}

const char* ElementFunctionAttribute(const tf::NodeDef& node) {
  if (!node.attr().contains("Targuments") || InputOf(node, "input_dataset").empty()) return nullptr;
  for (const char* name : {"f", "predicate"}) {
    if (Attribute(node, name).has_func()) return name;
  }
  return nullptr;
}

int FirstCapturedArgument(const tf::NodeDef& node, const tf::FunctionDef& function) {
  const int captured = Attribute(node, "Targuments").list().type_size();
  return std::max(function.signature().input_arg_size() - captured, 0);
}

}  // namespace feedline::tf_units
