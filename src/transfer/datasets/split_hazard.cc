#include "transfer/datasets/split_hazard.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "transfer/datasets/op_names.h"

namespace feedline {
namespace {

const wire::AttrValue& AttributeOf(const wire::NodeDef& node, std::string_view name) {
  const auto found = node.attr().find(name);
  return found == node.attr().end() ? wire::AttrValue::default_instance() : found->second;
}

// An op's name comes from a client, and goes into errors and logs.
std::string ShownOp(const wire::NodeDef& node) {
  constexpr size_t kLongestOp = 100;
  return absl::CHexEscape(UnversionedOp(node.op()).substr(0, kLongestOp));
}

// The nodes of a graph or of a function, by name.
class NodeIndex {
 public:
  explicit NodeIndex(const google::protobuf::RepeatedPtrField<wire::NodeDef>& nodes) {
    for (const wire::NodeDef& node : nodes) nodes_[node.name()] = &node;
  }

  // Control inputs come last, and do not count.
  static int CountInputs(const wire::NodeDef& node) {
    return static_cast<int>(std::ranges::count_if(
        node.input(), [](const std::string& input) { return !input.starts_with('^'); }));
  }

  // Gives a node with no op if there is no such input.
  const wire::NodeDef& Input(const wire::NodeDef& node, int index) const {
    if (index < 0 || index >= node.input_size()) return wire::NodeDef::default_instance();
    const std::string_view input = node.input(index);
    const auto found = nodes_.find(input.substr(0, input.find(':')));
    return found == nodes_.end() ? wire::NodeDef::default_instance() : *found->second;
  }

  // The value of an input that is a constant int64 or bool.
  std::optional<int64_t> Number(const wire::NodeDef& node, int index) const {
    const wire::NodeDef& input = Input(node, index);
    const wire::Tensor& value = AttributeOf(input, "value").tensor();
    constexpr size_t kLargestScalar = 64;
    wire::TypedTensor tensor;
    if (input.op() != "Const" || value.ByteSizeLong() > kLargestScalar ||
        !tensor.ParseFromString(value.SerializeAsString()))
      return std::nullopt;
    if (tensor.int64_val_size() == 1) return tensor.int64_val(0);
    if (tensor.bool_val_size() == 1) return tensor.bool_val(0) ? 1 : 0;
    const std::string_view bytes = tensor.tensor_content();
    if (bytes.empty() || bytes.size() > sizeof(int64_t)) return std::nullopt;
    int64_t number = 0;
    bytes.copy(reinterpret_cast<char*>(&number), bytes.size());
    return number;
  }

  bool MayDropRemainder(const wire::NodeDef& batch) const {
    return Number(batch, CountInputs(batch) - 1) != 0;
  }

 private:
  absl::flat_hash_map<std::string_view, const wire::NodeDef*> nodes_;
};

// The last input of each says whether it drops its remainder.
bool IsBatching(std::string_view op) {
  return op == "BatchDatasetV2" || op == "PaddedBatchDatasetV2" || op == "ParallelBatchDataset" ||
         op == "MapAndBatchDataset";
}

// What a function's op keeps from one element to the next, each worker would keep for itself.
std::string StateHazard(const wire::NodeDef& node) {
  const std::string_view op = node.op();
  const auto begins = [op](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [op](auto prefix) { return op.starts_with(prefix); });
  };
  if (AttributeOf(node, "seed").i() != 0 || AttributeOf(node, "seed2").i() != 0)
    return absl::StrCat("its seeded ", ShownOp(node), " would make the same draws on each worker");
  if (begins({"Rng", "Stateful"}) && op != "StatefulPartitionedCall") {
    return "its random generator, such as a Keras layer's, would make the same draws on each "
           "worker";
  }
  if (begins({"Assign", "ResourceScatter", "ResourceApply", "ResourceSparseApply",
              "ResourceStridedSliceAssign", "ResourceCountUpTo", "LookupTableInsert",
              "LookupTableRemove", "LookupTableImport", "Queue", "IteratorGetNext"})) {
    return absl::StrCat("its ", ShownOp(node),
                        " changes a variable, such as a counter or a random layer's seed, of which "
                        "each worker would have its own");
  }
  return "";
}

std::string UnlistedStageHazard(const wire::NodeDef& node) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kReasons = {{
      {"TakeDataset", "its take would count each worker's elements separately"},
      {"TakeWhileDataset", "its take_while would stop only one worker"},
      {"SkipDataset", "its skip would drop other elements, and as many on each worker"},
      {"ShardDataset", "its shard would choose among each worker's elements separately"},
      {"ZipDataset", "its zip would pair elements from different rows"},
      {"WindowDataset", "its window would join elements that are not neighbours"},
      {"CacheDataset", "its cache would hold only one worker's share"},
      {"AssertCardinalityDataset", "its assert_cardinality would count only one worker's share"},
      {"ScanDataset", "its scan would start from the initial state on each worker"},
      {"UniqueDataset", "its unique would see only one worker's share"},
      {"RandomDataset", "its source, Dataset.random, would give the same numbers on each worker"},
  }};
  for (const auto& [op, reason] : kReasons) {
    if (UnversionedOp(node.op()) == op) return std::string(reason);
  }
  return absl::StrCat("its ", ShownOp(node),
                      " is not known to work on splits, so it may need the whole input");
}

// Follows the datasets from a graph's result back to its sources.
class HazardSearch {
 public:
  explicit HazardSearch(const wire::GraphDef& graph) : nodes_(graph.node()) {
    for (const wire::FunctionDef& function : graph.library().function())
      functions_[function.signature().name()] = &function;
  }

  std::string From(const wire::NodeDef& result) && {
    Follow(result, 0, {});
    while (!due_.empty()) {
      const auto [stage, later] = due_.back();
      due_.pop_back();
      if (!seen_.insert(stage).second)
        return absl::StrCat("its ", ShownOp(*stage), " feeds several stages");
      if (std::string hazard = Judge(*stage, later); !hazard.empty()) return hazard;
    }
    return "";
  }

 private:
  // What the stages after this one do.
  struct Later {
    // One drops a remainder, and no endless repeat has come in between.
    bool drops_remainder = false;
    // One makes use of which elements share a batch.
    bool needs_local_batches = false;
    bool repeats = false;
    // One is an interleave without num_parallel_calls, which reads its input in a context that has
    // no splits. A stage that opens its own input only then gets the whole source.
    bool hides_splits = false;
  };

  void Follow(const wire::NodeDef& node, int input, Later later) {
    due_.emplace_back(&nodes_.Input(node, input), later);
  }

  // Returns the stage's hazard, or else follows its inputs.
  std::string Judge(const wire::NodeDef& stage, Later later) {
    const std::string_view op = stage.op();
    if (IsOneOf(op, {"RangeDataset", "TensorSliceDataset", "TensorDataset", "ListDataset",
                     "ListSnapshotChunksDataset"}))
      return JudgeSource(stage, later);
    if (IsOneOf(op, {"ShuffleDataset", "RepeatDataset", "ShuffleAndRepeatDataset",
                     "ConcatenateDataset", "DirectedInterleaveDataset"}))
      return JudgeLateOpener(stage, later);
    if (op == "GroupByWindowDataset") return JudgeGrouping(stage, later);
    if (IsBatching(op)) return JudgeBatching(stage, nodes_.MayDropRemainder(stage), later);
    if (op == "ZipDataset" && AttributeOf(nodes_.Input(stage, 0), "replicate_on_split").b())
      return "its enumerate would count from the start on each worker";

    if (IsOneOf(op, {"FilterDataset", "ParallelFilterDataset", "FlatMapDataset",
                     "InterleaveDataset", "ParallelInterleaveDataset",
                     "LegacyParallelInterleaveDataset", "IgnoreErrorsDataset"})) {
      later.needs_local_batches = true;
      if (op == "InterleaveDataset") later.hides_splits = true;
    } else if (op == "UnbatchDataset") {
      later.needs_local_batches = false;
    } else if (!IsOneOf(op,
                        {"MapDataset", "ParallelMapDataset", "ParseExampleDataset",
                         "PrefetchDataset", "OptionsDataset", "ModelDataset", "SleepDataset",
                         "MaxIntraOpParallelismDataset", "PrivateThreadPoolDataset", "Identity"})) {
      return UnlistedStageHazard(stage);
    }
    Follow(stage, 0, later);
    return "";
  }

  static std::string JudgeSource(const wire::NodeDef& source, Later later) {
    if (AttributeOf(source, "replicate_on_split").b())
      return absl::StrCat("its source, a ", ShownOp(source),
                          ", would be read whole by each worker");
    return later.drops_remainder ? "its drop_remainder would drop a remainder on each worker" : "";
  }

  // For the stages that may open an input while they are being read.
  std::string JudgeLateOpener(const wire::NodeDef& stage, Later later) {
    const std::string_view op = stage.op();
    if (later.hides_splits) {
      return absl::StrCat("its interleave lacks num_parallel_calls and follows a ", ShownOp(stage),
                          ", so each worker would read the whole input");
    }
    if (op == "DirectedInterleaveDataset") {
      if (AttributeOf(stage, "stop_on_empty_dataset").b())
        return "its stop_on_empty_dataset would stop each worker at another place";
      if (!DrawsForEver(nodes_.Input(stage, 0)))
        return "its choose_from_datasets, or its dataset of weights, would start over on each "
               "worker";
      for (int i = NodeIndex::CountInputs(stage) - 1; i > 0; --i) Follow(stage, i, later);
      return "";
    }
    if (absl::StrContains(op, "Repeat")) {
      // Each of them tells the dispatcher of a new pass, so that workers fall out of step.
      if (std::exchange(later.repeats, true)) return "it has a repeat within a repeat";
      if (nodes_.Number(stage, op == "RepeatDataset" ? 1 : 4).value_or(0) < 0)
        later.drops_remainder = false;
    }
    if (op == "ConcatenateDataset") Follow(stage, 1, later);
    Follow(stage, 0, later);
    return "";
  }

  // Whether this is the selector that sample_from_datasets makes for constant weights.
  bool DrawsForEver(const wire::NodeDef& selector) const {
    const wire::NodeDef& pairs = nodes_.Input(selector, 0);
    return selector.op() == "MapDataset" && pairs.op() == "BatchDatasetV2" &&
           IsOneOf(nodes_.Input(pairs, 0).op(), {"RandomDataset"});
  }

  std::string JudgeBatching(const wire::NodeDef& stage, bool drops_remainder, Later later) {
    if (std::exchange(later.needs_local_batches, true))
      return "its batch would join elements that are not neighbours, and a later stage uses them";
    if (drops_remainder) later.drops_remainder = true;
    Follow(stage, 0, later);
    return "";
  }

  // A group_by_window is safe if it only batches its windows, as bucketing does, or leaves them be.
  std::string JudgeGrouping(const wire::NodeDef& stage, Later later) {
    // No two stages share a function in a graph that TensorFlow wrote.
    const auto reducer = functions_.extract(AttributeOf(stage, "reduce_func").func().name());
    if (reducer.empty()) return UnlistedStageHazard(stage);
    std::vector<const wire::NodeDef*> stages;
    for (const wire::NodeDef& node : reducer.mapped()->node_def()) {
      const bool calls = std::ranges::any_of(
          node.attr(), [](const auto& attribute) { return attribute.second.has_func(); });
      if (calls || absl::StrContains(node.op(), "Dataset")) stages.push_back(&node);
    }
    if (stages.empty()) {
      Follow(stage, 0, later);
      return "";
    }
    if (stages.size() > 1 || !IsBatching(stages[0]->op()))
      return "its group_by_window would reduce other windows on each worker";
    const NodeIndex body(reducer.mapped()->node_def());
    return JudgeBatching(stage, body.MayDropRemainder(*stages[0]), later);
  }

  const NodeIndex nodes_;
  absl::flat_hash_map<std::string_view, const wire::FunctionDef*> functions_;
  std::vector<std::pair<const wire::NodeDef*, Later>> due_;
  absl::flat_hash_set<const wire::NodeDef*> seen_;
};

}  // namespace

std::string FindSplitHazard(const wire::GraphDef& graph) {
  const auto result = std::ranges::find(graph.node(), "_Retval", &wire::NodeDef::op);
  if (result == graph.node().end()) return "";
  if (std::string hazard = HazardSearch(graph).From(*result); !hazard.empty()) return hazard;
  // Stages inside a function run afresh for each of its calls, and see no splits.
  for (const wire::FunctionDef& function : graph.library().function()) {
    for (const wire::NodeDef& node : function.node_def()) {
      if (std::string hazard = StateHazard(node); !hazard.empty()) return hazard;
    }
  }
  return "";
}

}  // namespace feedline
