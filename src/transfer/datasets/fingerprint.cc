#include "transfer/datasets/fingerprint.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/log/absl_check.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace feedline {
namespace {

using GraphNodes = google::protobuf::RepeatedPtrField<wire::NodeDef>;

// SHA-256 of a list of strings.
class Digest {
 public:
  Digest() { ABSL_CHECK(EVP_DigestInit(context_.get(), EVP_sha256()) == 1); }

  void Add(std::string_view part) {
    const uint64_t size = part.size();
    EVP_DigestUpdate(context_.get(), &size, sizeof(size));
    EVP_DigestUpdate(context_.get(), part.data(), part.size());
  }

  std::string Hex() && {
    std::array<unsigned char, 32> bytes{};
    EVP_DigestFinal(context_.get(), bytes.data(), nullptr);
    return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

// Numbers names in the order in which they first appear.
class Numbering {
 public:
  size_t operator()(std::string_view name) {
    return numbers_.try_emplace(name, numbers_.size()).first->second;
  }

 private:
  absl::flat_hash_map<std::string, size_t> numbers_;
};

// The positions of the inputs of `op` that the unseeded fingerprint leaves out.
std::vector<int> ChanceInputs(std::string_view op) {
  if (op == "RandomDataset" || op == "RandomDatasetV2") return {0, 1};
  if (op == "GlobalShuffleDataset") return {1, 2};
  if (op == "ShuffleDataset" || op == "ShuffleDatasetV3" || op == "ShuffleAndRepeatDataset" ||
      op == "ShuffleAndRepeatDatasetV2" || op == "SamplingDataset")
    return {2, 3};
  return {};
}

// Keras's random layers and tf.random.Generator keep two or three integers in a variable.
bool IsGeneratorState(const wire::NodeDef& constant) {
  constexpr int kUint32 = 22;
  const auto value = constant.attr().find("value");
  if (value == constant.attr().end()) return false;
  const wire::Tensor& tensor = value->second.tensor();
  const auto& dims = tensor.tensor_shape().dim();
  return (tensor.dtype() == wire::DT_INT64 || static_cast<int>(tensor.dtype()) == kUint32) &&
         dims.size() == 1 && (dims[0].size() == 2 || dims[0].size() == 3);
}

// The constants among `nodes` whose values the unseeded fingerprint leaves out.
absl::flat_hash_set<std::string> ChanceConstants(const GraphNodes& nodes) {
  absl::flat_hash_map<std::string_view, const wire::NodeDef*> constants;
  for (const wire::NodeDef& node : nodes) {
    if (node.op() == "Const") constants[node.name()] = &node;
  }
  absl::flat_hash_set<std::string> found;
  for (const wire::NodeDef& node : nodes) {
    std::vector<int> positions = ChanceInputs(node.op());
    const bool assigns = node.op() == "AssignVariableOp";
    if (assigns) positions = {1};
    if (node.op() == "InterleaveDataset") positions = {node.input_size() - 2};
    for (const int position : positions) {
      if (position < 0 || position >= node.input_size()) continue;
      const std::string_view input = node.input(position);
      const auto constant = constants.find(input.substr(0, input.find(':')));
      if (constant != constants.end() && (!assigns || IsGeneratorState(*constant->second)))
        found.emplace(constant->first);
    }
  }
  return found;
}

// Feeds both digests a graph in which every made-up name is replaced by a number. TensorFlow lists
// nodes in the order in which the program made them, but functions in any order.
class CanonicalWalk {
 public:
  explicit CanonicalWalk(wire::GraphDef& graph) {
    for (wire::FunctionDef& function : *graph.mutable_library()->mutable_function())
      unvisited_.emplace(function.signature().name(), &function);
    Numbering names;
    AddNodes(*graph.mutable_node(), names);
    // Each may call others, which join the list.
    size_t next = 0;
    while (next < called_.size()) AddFunction(*called_[next++]);
  }

  Fingerprints Finish() && { return {std::move(exact_).Hex(), std::move(unseeded_).Hex()}; }

 private:
  void Add(std::string_view part) {
    exact_.Add(part);
    unseeded_.Add(part);
  }

  // An input looks like "node", "^node", "node:0" or "node:output:0".
  static std::string Renamed(std::string_view input, Numbering& names) {
    const std::string_view control = absl::ConsumePrefix(&input, "^") ? "^" : "";
    const size_t colon = std::min(input.find(':'), input.size());
    return absl::StrCat(control, names(input.substr(0, colon)), input.substr(colon));
  }

  // Any name but that of one of the graph's functions is an op's, and stays.
  std::string Callee(const std::string& name) {
    if (const auto first_call = unvisited_.extract(name)) {
      functions_[name] = called_.size();
      called_.push_back(first_call.mapped());
    }
    const auto known = functions_.find(name);
    return known == functions_.end() ? name : absl::StrCat("function ", known->second);
  }

  void AddFunction(wire::FunctionDef& function) {
    Numbering names;
    Add("function");
    for (const auto& argument : function.signature().input_arg())
      Add(absl::StrCat(names(argument.name()), " ", static_cast<int>(argument.type())));
    AddNodes(*function.mutable_node_def(), names);
    for (const auto& result : function.signature().output_arg())
      Add(Renamed((*function.mutable_ret())[result.name()], names));
    std::vector<std::string> effects;
    for (const auto& [name, node] : function.control_ret()) effects.push_back(Renamed(node, names));
    std::ranges::sort(effects);
    for (const std::string& effect : effects) Add(effect);
  }

  void AddNodes(GraphNodes& nodes, Numbering& names) {
    for (const wire::NodeDef& node : nodes) names(node.name());
    const absl::flat_hash_set<std::string> chance = ChanceConstants(nodes);
    for (wire::NodeDef& node : nodes) {
      Add("node");
      Add(Callee(node.op()));
      std::vector<std::string> inputs;
      for (const std::string& input : node.input()) inputs.push_back(Renamed(input, names));
      // Control inputs come last, in any order.
      std::sort(std::ranges::find(inputs, '^', [](const std::string& text) { return text[0]; }),
                inputs.end());
      for (const std::string& input : inputs) Add(input);
      std::map<std::string_view, wire::AttrValue*> attributes;
      for (auto& [name, value] : *node.mutable_attr()) attributes[name] = &value;
      for (const auto& [name, value] : attributes)
        AddAttribute(name, *value, chance.contains(node.name()));
    }
  }

  void AddAttribute(std::string_view name, wire::AttrValue& value, bool of_chance_constant) {
    // Labels, hints for TensorFlow's own passes, and what PrepareGraph sets.
    if (name == "metadata" || name == "debug_name" || name == "use_node_name_sharing" ||
        name.starts_with('_'))
      return;
    const std::string text = Describe(name, value);
    Add(name);
    exact_.Add(text);
    // A token stands for a Python function in one process.
    if (!of_chance_constant && name != "seed" && name != "seed2" && name != "token")
      unseeded_.Add(text);
  }

  std::string Describe(std::string_view name, wire::AttrValue& value) {
    if (name == "shared_name" && !value.s().empty()) return absl::StrCat(resources_(value.s()));
    if (value.has_func()) return Callee(value.func().name());
    if (value.list().func_size() > 0) {
      std::string callees;
      for (const auto& function : value.list().func())
        absl::StrAppend(&callees, Callee(function.name()), ",");
      return callees;
    }
    if (!value.has_tensor()) return value.SerializeAsString();
    // A handle to a cache or a generator in the trainer's process, which a worker makes anew.
    if (value.tensor().dtype() == wire::DT_RESOURCE) return "resource";
    Digest tensor;
    tensor.Add(std::exchange(*value.mutable_tensor()->mutable_tensor_content(), {}));
    tensor.Add(value.SerializeAsString());
    return std::move(tensor).Hex();
  }

  Digest exact_;
  Digest unseeded_;
  absl::flat_hash_map<std::string, wire::FunctionDef*> unvisited_;
  absl::flat_hash_map<std::string, size_t> functions_;
  std::vector<wire::FunctionDef*> called_;
  Numbering resources_;
};

}  // namespace

Fingerprints FingerprintGraph(wire::GraphDef graph) { return CanonicalWalk(graph).Finish(); }

}  // namespace feedline
