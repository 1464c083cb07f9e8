#include "engine/tensorflow/units/graph/nodes.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/tensor.pb.h"

namespace feedline::tf_units {
namespace {

const char* TypesAttribute(const tf::NodeDef& node) {
  return node.attr().contains("Toutput_types") ? "Toutput_types" : "output_types";
}

template <typename T>
std::vector<int64_t> Widened(const tf::Tensor& tensor) {
  const auto values = tensor.flat<T>();
  return {values.data(), values.data() + values.size()};
}

}  // namespace

const tf::OpDef* DefinitionOf(const tf::NodeDef& node) {
  const tf::OpRegistrationData* data = tf::OpRegistry::Global()->LookUp(node.op());
  return data == nullptr ? nullptr : &data->op_def;
}

std::string_view FamilyOf(const tf::NodeDef& node) {
  std::string_view op = absl::StripPrefix(node.op(), "Experimental");
  if (op.size() > 2 && op[op.size() - 2] == 'V' && absl::ascii_isdigit(op.back()))
    op.remove_suffix(2);
  return op;
}

bool MakesDataset(const tf::NodeDef& node) {
  if (!absl::EndsWith(FamilyOf(node), "Dataset")) return false;
  const tf::OpDef* definition = DefinitionOf(node);
  return definition != nullptr && definition->output_arg_size() == 1 &&
         definition->output_arg(0).type() == tf::DT_VARIANT;
}

const tf::AttrValue& Attribute(const tf::NodeDef& node, const char* name) {
  const auto found = node.attr().find(name);
  return found == node.attr().end() ? tf::AttrValue::default_instance() : found->second;
}

std::optional<InputRange> InputsOf(const tf::NodeDef& node, std::string_view argument) {
  const tf::OpDef* definition = DefinitionOf(node);
  tf::NameRangeMap ranges;
  if (definition == nullptr || !tf::NameRangesForNode(node, *definition, &ranges, nullptr).ok())
    return std::nullopt;
  auto found = ranges.find(argument);
  if (found == ranges.end()) return std::nullopt;
  const auto [first, end] = found->second;
  if (first < 0 || first > end || end > CountDataInputs(node)) return std::nullopt;
  return InputRange{first, end};
}

std::string InputOf(const tf::NodeDef& node, std::string_view argument) {
  const std::optional<InputRange> range = InputsOf(node, argument);
  return range.has_value() && range->first < range->end ? node.input(range->first) : "";
}

void SetInput(tf::NodeDef& node, std::string_view argument, const std::string& input) {
  const std::optional<InputRange> range = InputsOf(node, argument);
  if (range.has_value() && range->first < range->end) node.set_input(range->first, input);
}

void InsertInput(tf::NodeDef& node, int index, const std::string& input) {
  node.add_input(input);
  for (int i = node.input_size() - 1; i > index; --i) node.mutable_input()->SwapElements(i, i - 1);
}

int CountDataInputs(const tf::NodeDef& node) {
  return static_cast<int>(std::ranges::count_if(
      node.input(), [](const std::string& input) { return !input.starts_with('^'); }));
}

std::string_view ProducerName(std::string_view input) {
  input = absl::StripPrefix(input, "^");
  return input.substr(0, input.find(':'));
}

tf::NodeDef NewNode(std::string_view op, const std::vector<std::string>& inputs) {
  tf::NodeDef node;
  node.set_op(op);
  for (const std::string& input : inputs) node.add_input(input);
  return node;
}

tf::NodeDef NewConstant(const tf::Tensor& value) {
  tf::NodeDef node = NewNode("Const", {});
  (*node.mutable_attr())["dtype"].set_type(value.dtype());
  value.AsProtoField((*node.mutable_attr())["value"].mutable_tensor());
  return node;
}

std::optional<tf::Tensor> SmallConstant(const tf::NodeDef* node) {
  constexpr int64_t kMostValues = 8;
  if (node == nullptr || node->op() != "Const") return std::nullopt;
  const tf::TensorProto& value = Attribute(*node, "value").tensor();
  tf::TensorShape shape;
  tf::Tensor tensor;
  if (!tf::TensorShape::BuildTensorShape(value.tensor_shape(), &shape).ok() ||
      shape.num_elements() > kMostValues || !tensor.FromProto(value))
    return std::nullopt;
  return tensor;
}

std::optional<std::vector<int64_t>> Integers(const tf::NodeDef* node) {
  const std::optional<tf::Tensor> tensor = SmallConstant(node);
  if (!tensor.has_value()) return std::nullopt;
  switch (tensor->dtype()) {
    case tf::DT_INT64:
      return Widened<int64_t>(*tensor);
    case tf::DT_INT32:
      return Widened<int32_t>(*tensor);
    case tf::DT_UINT32:
      return Widened<uint32_t>(*tensor);
    case tf::DT_BOOL:
      return Widened<bool>(*tensor);
    default:
      return std::nullopt;
  }
}

std::optional<int64_t> Integer(const tf::NodeDef* node) {
  const std::optional<std::vector<int64_t>> values = Integers(node);
  if (!values.has_value() || values->size() != 1) return std::nullopt;
  return values->front();
}

std::optional<Signature> DeclaredSignature(const tf::NodeDef& node) {
  const auto& types = Attribute(node, TypesAttribute(node)).list().type();
  const auto& shapes = Attribute(node, "output_shapes").list().shape();
  if (types.empty() || types.size() != shapes.size()) return std::nullopt;
  Signature signature;
  for (int i = 0; i < types.size(); ++i)
    signature.push_back({static_cast<tf::DataType>(types[i]), shapes[i]});
  return signature;
}

void Declare(tf::NodeDef& node, const Signature& signature) {
  tf::AttrValue types;
  tf::AttrValue shapes;
  for (const ComponentSpec& component : signature) {
    types.mutable_list()->add_type(component.type);
    *shapes.mutable_list()->add_shape() = component.shape;
  }
  (*node.mutable_attr())[TypesAttribute(node)] = std::move(types);
  (*node.mutable_attr())["output_shapes"] = std::move(shapes);
  node.clear_experimental_type();
}

void DeclareTrailingInteger(tf::NodeDef& node) {
  Signature signature = DeclaredSignature(node).value_or(Signature());
  signature.emplace_back(tf::DT_INT64).shape.set_unknown_rank(true);
  Declare(node, signature);
}

}  // namespace feedline::tf_units
