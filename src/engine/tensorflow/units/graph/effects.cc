#include "engine/tensorflow/units/graph/effects.h"

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/match.h"

namespace feedline::tf_units {
namespace {

bool IsAmong(std::string_view family, std::initializer_list<std::string_view> families) {
  return std::ranges::find(families, family) != families.end();
}

bool BeginsWithAny(std::string_view family, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](std::string_view prefix) { return family.starts_with(prefix); });
}

// TensorFlow marks these as stateful, but they give the same in every run over the same files.
bool IsHarmless(std::string_view family) {
  return BeginsWithAny(family,
                       {"AnonymousIterator", "CheckNumerics", "Dummy", "IteratorGet", "Print",
                        "ResourceGather", "Stack", "Stateless", "TensorArray", "Write"}) ||
         IsAmong(family, {"Assert", "ReadFile", "MatchingFiles", "ReadVariableOp", "VariableShape",
                          "VarIsInitializedOp", "VarHandleOp", "HashTable", "LookupTableFind",
                          "LookupTableSize", "LookupTableExport", "Iterator", "MakeIterator",
                          "DeleteIterator", "DatasetToSingleElement", "ReduceDataset", "Empty"}) ||
         IsAmong(family, {"CSVDataset",
                          "CacheDataset",
                          "FixedLengthRecordDataset",
                          "GlobalShuffleDataset",
                          "GroupByReducerDataset",
                          "ListDataset",
                          "ListSnapshotChunksDataset",
                          "LoadDataset",
                          "MatchingFilesDataset",
                          "RandomDataset",
                          "RangeDataset",
                          "ShuffleAndRepeatDataset",
                          "ShuffleDataset",
                          "SparseTensorSliceDataset",
                          "SqlDataset",
                          "TFRecordDataset",
                          "TensorDataset",
                          "TensorSliceDataset",
                          "TextLineDataset",
                          "ThreadPoolDataset"});
}

// An op of another library that takes a resource, such as a tokenizer, mostly just reads it.
bool Mutates(std::string_view family) {
  return BeginsWithAny(family, {"Assign", "Barrier", "CountUpTo", "InitializeTable", "LookupTable",
                                "Queue", "Resource", "RngSkip", "Scatter", "Stateful"}) ||
         family.ends_with("UnigramCandidateSampler");
}

bool HasSeedAttributes(const tf::OpDef& definition) {
  // The samplers that learn, and the queues, keep more than a generator between calls.
  return std::ranges::count(definition.attr(), "seed2", &tf::OpDef::AttrDef::name) > 0 &&
         !absl::StrContains(definition.name(), "Dataset") &&
         !absl::StrContains(definition.name(), "Queue") &&
         !IsAmong(definition.name(),
                  {"LearnedUnigramCandidateSampler", "ThreadUnsafeUnigramCandidateSampler"});
}

// Keras advances a SeedGenerator by adding [0, 1] to its variable.
bool AdvancesSeed(const tf::NodeDef& node, const tf::FunctionDef& scope) {
  if (node.op() != "AssignVariableOp" || node.input_size() < 2) return false;
  const tf::NodeDef* sum = ProducerIn(scope, node.input(1));
  if (sum == nullptr || FamilyOf(*sum) != "Add" || sum->input_size() < 2) return false;
  const tf::NodeDef* read = ProducerIn(scope, sum->input(0));
  return read != nullptr && read->op() == "ReadVariableOp" && !read->input().empty() &&
         read->input(0) == node.input(0) &&
         Integers(ProducerIn(scope, sum->input(1))) == std::vector<int64_t>{0, 1};
}

}  // namespace

void Effects::Add(const Effects& more) {
  draws |= more.draws;
  loops |= more.loops;
  truncates |= more.truncates;
  if (unrepeatable.empty()) unrepeatable = more.unrepeatable;
  if (mutation.empty()) mutation = more.mutation;
}

Draw DrawOf(const tf::NodeDef& node, const tf::FunctionDef& scope) {
  const tf::OpDef* definition = DefinitionOf(node);
  if (definition == nullptr) return Draw::kNone;
  if (HasSeedAttributes(*definition)) return Draw::kOp;
  if (MakesDataset(node)) {
    const auto is_zero = [&](std::string_view seed) {
      return Integer(ProducerIn(scope, InputOf(node, seed))) == 0;
    };
    return is_zero("seed") && is_zero("seed2") ? Draw::kUnseededDataset : Draw::kNone;
  }
  if (node.input().empty()) return Draw::kNone;
  if (node.op() == "RngReadAndSkip") return Draw::kGenerator;
  if (AdvancesSeed(node, scope)) return Draw::kSeedWrite;
  const auto advances_it = [&](const tf::NodeDef& other) {
    return !other.input().empty() && other.input(0) == node.input(0) && AdvancesSeed(other, scope);
  };
  if (node.op() == "ReadVariableOp" && std::ranges::any_of(scope.node_def(), advances_it))
    return Draw::kSeedRead;
  return Draw::kNone;
}

bool IsLoop(const tf::NodeDef& node) { return IsAmong(node.op(), {"While", "StatelessWhile"}); }

bool IsCall(const tf::NodeDef& node, const GraphEditor& editor) {
  return IsLoop(node) || editor.Function(node.op()) != nullptr ||
         IsAmong(node.op(), {"PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf",
                             "Case", "StatelessCase"});
}

Effects EffectFinder::OfCallees(const tf::NodeDef& node) {
  // Sorted, since the order of a node's attributes differs between processes.
  std::vector<std::string> names = {node.op()};
  for (const auto& [name, value] : node.attr()) {
    if (value.has_func()) names.push_back(value.func().name());
    for (const tf::NameAttrList& function : value.list().func()) names.push_back(function.name());
  }
  std::ranges::sort(names);
  Effects effects;
  for (const std::string& name : names) effects.Add(OfFunction(name));
  return effects;
}

Effects EffectFinder::OfNode(const tf::NodeDef& node, const tf::FunctionDef* scope) {
  if (scope != nullptr && DrawOf(node, *scope) != Draw::kNone)
    return {.draws = true, .loops = FamilyOf(node) == "RandomDataset"};

  Effects effects = OfCallees(node);
  if (IsCall(node, editor_)) return effects;
  if (effects.draws && ElementFunctionAttribute(node) == nullptr) {
    effects.draws = false;
    effects.Add({.unrepeatable = "a random draw"});
  }
  const std::string_view family = FamilyOf(node);
  if (scope != nullptr && IsAmong(family, {"RepeatDataset", "ShuffleAndRepeatDataset"}))
    effects.loops |= Integer(ProducerIn(*scope, InputOf(node, "count"))).value_or(0) < 0;
  effects.truncates |= IsAmong(family, {"TakeDataset", "TakeWhileDataset", "ZipDataset"});

  const tf::OpDef* definition = DefinitionOf(node);
  // A snapshot's order depends on whether it has been written yet.
  if (family == "SnapshotDataset") effects.Add({.unrepeatable = node.op()});
  if (definition == nullptr || !definition->is_stateful() || IsHarmless(family)) return effects;
  effects.Add(Mutates(family) ? Effects{.mutation = node.op()}
                              : Effects{.unrepeatable = node.op()});
  return effects;
}

Effects EffectFinder::OfFunction(const std::string& name) {
  const tf::FunctionDef* function = editor_.Function(name);
  if (function == nullptr) return {};
  // The empty entry ends a recursion.
  if (const auto [known, added] = functions_.try_emplace(name); !added) return known->second;
  Effects effects;
  for (const tf::NodeDef& node : function->node_def()) effects.Add(OfNode(node, function));
  return functions_[name] = effects;
}

}  // namespace feedline::tf_units
