#include "engine/tensorflow/units/assembly/keyed_draws.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "engine/tensorflow/units/stages/draw_ops.h"
#include "engine/tensorflow/units/stages/random_stages.h"
#include "reactor/macros.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "units/mix.h"

namespace feedline::tf_units {
namespace {

// XLA cannot compile our ops.
constexpr const char* kMustCompile = "_XlaMustCompile";

// Makes references to the outputs of `node` refer to one list, called "output".
absl::Status FlattenOutputs(const tf::NodeDef& node, tf::FunctionDef& function) {
  tf::NameRangeMap outputs;
  FL_RETURN_IF_ERROR(tf::NameRangesForNode(node, *DefinitionOf(node), nullptr, &outputs));
  const auto flatten = [&](std::string& reference) {
    if (ProducerName(reference) != node.name()) return;
    const std::vector<std::string_view> parts = absl::StrSplit(reference, ':');
    if (parts.size() < 2 || outputs.count(parts[1]) == 0) return;
    int index = 0;
    if (parts.size() > 2 && !absl::SimpleAtoi(parts[2], &index)) return;
    reference = absl::StrCat(node.name(), ":output:", int64_t{outputs[parts[1]].first} + index);
  };
  for (tf::NodeDef& user : *function.mutable_node_def())
    std::ranges::for_each(*user.mutable_input(), flatten);
  for (auto& [name, reference] : *function.mutable_ret()) flatten(reference);
  return absl::OkStatus();
}

void Replace(tf::NodeDef& node, tf::NodeDef replacement) {
  replacement.set_name(node.name());
  node = std::move(replacement);
}

void KeepControlInputs(const tf::NodeDef& from, tf::NodeDef& to) {
  for (const std::string& input : from.input()) {
    if (input.starts_with('^')) to.add_input(input);
  }
}

// The names of the functions that a call runs, in an order that all processes agree on.
std::vector<std::string*> CalleesOf(tf::NodeDef& call) {
  if (DefinitionOf(call) == nullptr) return {call.mutable_op()};
  std::vector<std::string*> names;
  for (const char* name : {"f", "then_branch", "else_branch", "branches", "cond", "body"}) {
    if (!call.attr().contains(name)) continue;
    tf::AttrValue& value = (*call.mutable_attr())[name];
    if (value.has_func()) names.push_back(value.mutable_func()->mutable_name());
    if (!value.has_list()) continue;
    for (tf::NameAttrList& branch : *value.mutable_list()->mutable_func())
      names.push_back(branch.mutable_name());
  }
  return names;
}

}  // namespace

absl::Status KeyedDraws::TakeKeys(Step& step, bool keeps_key) {
  const Site site{.path = MixText(step.node.name()), .frozen = step.frozen};
  FL_ASSIGN_OR_RETURN(const Keyed keyed,
                      CopyElementFunction(step.node, site, CapturedGenerators(step)));
  if (!keeps_key || step.kind == Kind::kFilter) return absl::OkStatus();
  tf::FunctionDef& function = *keyed.function;
  DeclareTrailingInteger(step.node);
  if (step.kind == Kind::kMap) {
    InsertResult(function, function.signature().output_arg_size(), tf::DT_INT64, keyed.key);
  } else if (const std::string dataset = FirstResult(function); !dataset.empty()) {
    tf::OpDef::ArgDef& result = *function.mutable_signature()->mutable_output_arg(0);
    result.clear_experimental_full_type();
    (*function.mutable_ret())[result.name()] =
        AddNode(function, stages_.Add(AddKeysStage(std::nullopt), {dataset}, keyed.key), "handle");
  }
  return absl::OkStatus();
}

// A graph holds a copy of a variable for each step that uses it, with no sign of which are the
// same. Those with equal values are taken to be one, which draws anew at each use, unless their
// names show them to belong to different Keras layers. Such layers are meant to draw alike.
std::vector<uint64_t> KeyedDraws::CapturedGenerators(const Step& step) {
  const char* attribute = ElementFunctionAttribute(step.node);
  const tf::FunctionDef* function =
      attribute == nullptr ? nullptr
                           : editor_.Function(Attribute(step.node, attribute).func().name());
  if (function == nullptr) return {};
  const InputRange captured = InputsOf(step.node, "other_arguments").value_or(InputRange());
  const auto& arguments = function->signature().input_arg();
  std::vector<uint64_t> generators;
  int argument = FirstCapturedArgument(step.node, *function);
  for (int i = captured.first; i < captured.end && argument < arguments.size(); ++i, ++argument) {
    // The handle passes through a node that waits for the variable's assignment.
    tf::NodeDef* node = editor_.Producer(step.node.input(i));
    for (int hop = 0; hop < 2; ++hop)
      node = node == nullptr || node->input_size() < 2 ? nullptr : editor_.Producer(node->input(1));
    const std::vector<int64_t> state = Integers(node).value_or(std::vector<int64_t>());
    uint64_t generator = 0;
    for (const int64_t value : state) generator = Mix(generator, value);
    if (const std::string& name = arguments[argument].name(); state.size() != 3)
      generator = Mix(generator, MixText(name),
                      name.starts_with("unknown") ? MixText(step.node.name()) : 0);
    while (std::ranges::count(generators, generator) > 0) generator = Scramble(generator);
    generators.push_back(generator);
    if (!state.empty()) states_.emplace_back(generator, node);
  }
  return generators;
}

void KeyedDraws::Reseed(int64_t seed) {
  std::map<std::vector<int64_t>, int64_t> numbers;
  for (const auto& [generator, node] : states_) {
    if (!uses_.contains(generator)) continue;
    const std::vector<int64_t> state = Integers(node).value_or(std::vector<int64_t>());
    const int64_t number = numbers.try_emplace(state, std::ssize(numbers)).first->second;
    tf::TensorProto& value = *(*node->mutable_attr())["value"].mutable_tensor();
    tf::Tensor fresh(value.dtype(), value.tensor_shape());
    const std::span bytes(static_cast<uint8_t*>(fresh.data()), fresh.TotalBytes());
    for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<uint8_t>(Mix(seed, number, i));
    fresh.AsProtoTensorContent(&value);
  }
}

uint64_t KeyedDraws::GeneratorOf(std::string_view input, const Scope& scope) {
  const std::string_view origin = OriginIn(scope.original, input);
  const auto found = scope.site.generators.find(origin);
  return found != scope.site.generators.end() ? found->second
                                              : Mix(scope.site.path, MixText(origin));
}

absl::StatusOr<KeyedDraws::Keyed> KeyedDraws::CopyElementFunction(
    tf::NodeDef& node, const Site& site, const std::vector<uint64_t>& generators) {
  const char* attribute = ElementFunctionAttribute(node);
  const std::string name = attribute == nullptr ? "" : Attribute(node, attribute).func().name();
  const tf::FunctionDef* function = editor_.Function(name);
  FL_ASSIGN_OR_RETURN(Keyed keyed,
                      Copy(name, function == nullptr ? 0 : FirstCapturedArgument(node, *function),
                           site, generators));
  (*node.mutable_attr())[attribute].mutable_func()->set_name(keyed.function->signature().name());
  return keyed;
}

absl::StatusOr<KeyedDraws::Keyed> KeyedDraws::Copy(const std::string& name, int index, Site site,
                                                   const std::vector<uint64_t>& generators) {
  constexpr int kMostCopies = 20'000;
  constexpr int kDeepest = 200;
  const tf::FunctionDef* original = editor_.Function(name);
  if (original == nullptr) {
    return absl::NotFoundError(absl::StrCat("The dataset's graph lacks the function '", name,
                                            "'. Register it through TensorFlow's API."));
  }
  if (++copies_ > kMostCopies || depth_ >= kDeepest) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The pipeline calls functions that draw random numbers from more than ", kMostCopies,
        " places, or recursively, as with '", name, "'. Call them in a tf.while_loop."));
  }
  const auto& arguments = original->signature().input_arg();
  site.generators.clear();
  for (size_t i = 1; i <= generators.size() && std::cmp_less_equal(i, arguments.size()); ++i)
    site.generators[arguments[arguments.size() - static_cast<int>(i)].name()] =
        generators[generators.size() - i];

  tf::FunctionDef& copy = editor_.Add(*original);
  Scope scope{*original, copy, InsertArgument(copy, index, tf::DT_INT64), std::move(site)};
  copy.mutable_attr()->erase(kMustCompile);
  ++depth_;
  for (int i = 0; i < original->node_def_size(); ++i) FL_RETURN_IF_ERROR(Rewrite(i, scope));
  --depth_;
  return Keyed{&copy, scope.key};
}

absl::Status KeyedDraws::Rewrite(int node_index, Scope& scope) {
  const tf::NodeDef& original = scope.original.node_def(node_index);
  tf::NodeDef& node = *scope.copy.mutable_node_def(node_index);
  const uint64_t path = Mix(scope.site.path, MixText(node.name()));
  switch (DrawOf(original, scope.original)) {
    case Draw::kOp:
      return RewriteOp(node, path, scope);
    case Draw::kUnseededDataset:
      for (const char* seed : {"seed", "seed2"}) {
        const uint64_t salt = Mix(EntropyAt(scope.site), path, MixText(seed));
        SetInput(node, seed,
                 AddNode(scope.copy, MixNode(scope.key, tf::DT_INT64, scope.key, salt), "value"));
      }
      return absl::OkStatus();
    case Draw::kGenerator:
    case Draw::kSeedRead:
      RewriteGenerator(node, scope);
      return absl::OkStatus();
    case Draw::kSeedWrite: {
      tf::NodeDef nothing = NewNode("NoOp", {});
      KeepControlInputs(node, nothing);
      Replace(node, std::move(nothing));
      return absl::OkStatus();
    }
    case Draw::kNone:
      break;
  }
  if (!effects_.OfCallees(original).draws) return absl::OkStatus();
  if (IsCall(node, editor_)) return RewriteCall(node, path, scope);
  if (ElementFunctionAttribute(node) == nullptr) return absl::OkStatus();
  return RewriteDataset(node, path, scope);
}

absl::Status KeyedDraws::RewriteOp(tf::NodeDef& node, uint64_t path, Scope& scope) {
  const int64_t seed = Attribute(node, "seed").i();
  const int64_t seed2 = Attribute(node, "seed2").i();
  const uint64_t salt = seed == 0 && seed2 == 0 ? Mix(EntropyAt(scope.site), path)
                                                : Mix(seed, seed2, EpochAt(scope.site));
  FL_ASSIGN_OR_RETURN(tf::NodeDef keyed, KeyedOp(node, scope.key, salt));
  FL_RETURN_IF_ERROR(FlattenOutputs(node, scope.copy));
  Replace(node, std::move(keyed));
  return absl::OkStatus();
}

void KeyedDraws::RewriteGenerator(tf::NodeDef& node, Scope& scope) {
  const tf::DataType type =
      node.attr().contains("dtype") ? Attribute(node, "dtype").type() : tf::DT_INT64;
  tf::NodeDef read = NewNode("ReadVariableOp", {node.input(0)});
  tf::AddNodeAttr("dtype", type, &read);
  KeepControlInputs(node, read);
  const uint64_t salt = Mix(EpochAt(scope.site), uses_[GeneratorOf(node.input(0), scope)]++);
  Replace(node, MixNode(AddNode(scope.copy, std::move(read), "value"), type, scope.key, salt));
}

absl::Status KeyedDraws::RewriteCall(tf::NodeDef& node, uint64_t path, Scope& scope) {
  const int inputs = CountDataInputs(node);
  const bool loops = IsLoop(node);
  std::vector<uint64_t> generators;
  generators.reserve(inputs);
  for (int i = 0; i < inputs; ++i) generators.push_back(GeneratorOf(node.input(i), scope));
  if (DefinitionOf(node) != nullptr)
    (*node.mutable_attr())[loops ? "T" : "Tin"].mutable_list()->add_type(tf::DT_INT64);

  const std::vector<std::string*> callees = CalleesOf(node);
  for (size_t i = 0; i < callees.size(); ++i) {
    const Site site{.path = Mix(path, i), .frozen = scope.site.frozen};
    FL_ASSIGN_OR_RETURN(const Keyed keyed, Copy(*callees[i], INT32_MAX, site, generators));
    tf::FunctionDef& function = *keyed.function;
    *callees[i] = function.signature().name();
    // The key is one more of the loop's variables, and its body gives the next.
    if (loops && i + 1 == callees.size()) {
      InsertResult(function, INT32_MAX, tf::DT_INT64,
                   AddNode(function, MixNode(keyed.key, tf::DT_INT64, keyed.key, 0), "value"));
    }
  }
  InsertInput(node, inputs, scope.key);
  node.mutable_attr()->erase(kMustCompile);
  if (loops) {
    if (Attribute(node, "output_shapes").list().shape_size() > 0)
      (*node.mutable_attr())["output_shapes"].mutable_list()->add_shape()->set_unknown_rank(true);
    node.mutable_attr()->erase("_output_shapes");
    node.clear_experimental_type();
  }
  return absl::OkStatus();
}

absl::Status KeyedDraws::RewriteDataset(tf::NodeDef& node, uint64_t path, Scope& scope) {
  const InputRange captured = InputsOf(node, "other_arguments").value_or(InputRange());
  std::vector<uint64_t> generators;
  for (int i = captured.first; i < captured.end; ++i)
    generators.push_back(GeneratorOf(node.input(i), scope));
  const bool selects = node.attr().contains("predicate");
  FL_RETURN_IF_ERROR(
      CopyElementFunction(node, {.path = path, .frozen = scope.site.frozen}, generators).status());
  const tf::NodeDef add_keys = stages_.Add(AddKeysStage(std::nullopt), {node.input(0)}, scope.key);
  node.set_input(0, AddNode(scope.copy, add_keys, "handle"));
  if (selects) {
    const std::string selected = AddNode(scope.copy, node, "handle");
    Replace(node, stages_.Add(DropKeysStage(), {selected}, scope.key));
  }
  return absl::OkStatus();
}

}  // namespace feedline::tf_units
