#include "engine/tensorflow/units/cut/step_reader.h"

#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/nesting.h"
#include "engine/tensorflow/units/cut/sizes.h"
#include "reactor/macros.h"
#include "tensorflow/core/framework/resource_handle.h"
#include "units/mix.h"

namespace feedline::tf_units {
namespace {

struct KnownOp {
  std::string_view family;
  Kind kind;
  // The argument that Step::count holds, and the least value that the kind can have.
  std::string_view count = {};
  int64_t least = 0;
};

constexpr KnownOp kKnownOps[] = {
    {"MapDataset", Kind::kMap},
    {"ParallelMapDataset", Kind::kMap},
    {"ParseExampleDataset", Kind::kMap},
    {"PrefetchDataset", Kind::kPace},
    {"SleepDataset", Kind::kPace},
    {"FilterDataset", Kind::kFilter},
    {"ParallelFilterDataset", Kind::kFilter},
    {"FlatMapDataset", Kind::kExpand},
    {"InterleaveDataset", Kind::kExpand, "cycle_length", 1},
    {"ParallelInterleaveDataset", Kind::kExpand, "cycle_length", 1},
    {"LegacyParallelInterleaveDataset", Kind::kExpand, "cycle_length", 1},
    {"UnbatchDataset", Kind::kUnbatch},
    {"IgnoreErrorsDataset", Kind::kIgnoreErrors},
    {"ShuffleDataset", Kind::kShuffle, "buffer_size", 1},
    {"RepeatDataset", Kind::kRepeat, "count", kEndlessSize},
    {"TakeDataset", Kind::kTake, "count", kEndlessSize},
    {"SkipDataset", Kind::kSkip, "count"},
    {"ShardDataset", Kind::kShard, "num_shards", 1},
    {"AssertCardinalityDataset", Kind::kAssertCardinality, "cardinality", kEndlessSize},
    {"BatchDataset", Kind::kBatch, "batch_size", 1},
    {"ParallelBatchDataset", Kind::kBatch, "batch_size", 1},
    {"PaddedBatchDataset", Kind::kBatch, "batch_size", 1},
    {"DenseToSparseBatchDataset", Kind::kBatch, "batch_size", 1},
};

// The number of the node's first inputs that are datasets.
int CountDatasetInputs(const tf::NodeDef& node) {
  int count = 0;
  for (const tf::OpDef::ArgDef& argument : DefinitionOf(node)->input_arg()) {
    const std::optional<InputRange> range = InputsOf(node, argument.name());
    if (argument.type() != tf::DT_VARIANT || !range.has_value()) break;
    count = range->end;
  }
  return count;
}

// A node of `op` that has the given arguments and attributes of `fused`.
tf::NodeDef PartOf(const tf::NodeDef& fused, std::string_view op,
                   const std::vector<std::string_view>& arguments,
                   const std::vector<const char*>& attributes) {
  tf::NodeDef node = NewNode(op, {});
  node.set_name(fused.name());
  for (const std::string_view argument : arguments) {
    const InputRange range = InputsOf(fused, argument).value_or(InputRange());
    for (int i = range.first; i < range.end; ++i) node.add_input(fused.input(i));
  }
  for (const char* name : attributes) {
    if (fused.attr().contains(name)) (*node.mutable_attr())[name] = Attribute(fused, name);
  }
  Declare(node, DeclaredSignature(fused).value_or(Signature()));
  return node;
}

// The ops that `node` does the work of, in order.
std::vector<tf::NodeDef> Unfused(const tf::NodeDef& node) {
  if (FamilyOf(node) == "ShuffleAndRepeatDataset") {
    return {PartOf(node, "ShuffleDataset", {"input_dataset", "buffer_size", "seed", "seed2"},
                   {"reshuffle_each_iteration"}),
            PartOf(node, "RepeatDataset", {"input_dataset", "count"}, {})};
  }
  if (FamilyOf(node) != "MapAndBatchDataset") return {node};
  tf::NodeDef map =
      PartOf(node, "ParallelMapDatasetV2",
             {"input_dataset", "other_arguments", "num_parallel_calls"}, {"f", "Targuments"});
  Signature rows = DeclaredSignature(node).value_or(Signature());
  for (ComponentSpec& row : rows) {
    if (!row.shape.dim().empty()) row.shape.mutable_dim()->DeleteSubrange(0, 1);
  }
  Declare(map, rows);
  return {map,
          PartOf(node, "BatchDatasetV2", {"input_dataset", "batch_size", "drop_remainder"}, {})};
}

class StepReader {
 public:
  StepReader(GraphEditor& editor, const CacheCheck& is_complete, bool keeps_caches)
      : editor_(editor), effects_(editor), is_complete_(is_complete), keeps_caches_(keeps_caches) {}

  const tf::data::Options& options() const { return options_; }

  absl::StatusOr<Step> Read(const std::string& input, int depth) {
    constexpr int kMostSteps = 100'000;
    const tf::NodeDef* node = editor_.Producer(input);
    if (node == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("The dataset's graph refers to the node '", input,
                       "', which it lacks. Register it through TensorFlow's API."));
    }
    if (depth > kMaxNesting || ++steps_ > kMostSteps) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The dataset has a cycle, more than ", kMaxNesting, " stages in a row or more than ",
          kMostSteps, " in all, at the node '", input, "'. Build it from fewer stages."));
    }
    Step step;
    if (!MakesDataset(*node)) {
      // Whatever computes this dataset is hidden, and may shuffle.
      step.node = NewNode("Identity", {input});
      (*step.node.mutable_attr())["T"].set_type(tf::DT_VARIANT);
      step.effects.unrepeatable = node->op();
      return step;
    }
    const std::optional<std::string> cache = CacheFile(*node);
    if (cache.has_value() && !cache->empty() && !keeps_caches_ && is_complete_(*cache))
      return Step{.kind = Kind::kCachedFile, .node = *node};

    std::vector<Step> inputs;
    for (int i = 0, count = CountDatasetInputs(*node); i < count; ++i) {
      FL_ASSIGN_OR_RETURN(inputs.emplace_back(), Read(node->input(i), depth + 1));
    }
    if (cache.has_value() && inputs.size() == 1) return WithoutCache(*node, std::move(inputs[0]));
    for (tf::NodeDef& part : inputs.size() == 1 ? Unfused(*node) : std::vector{*node}) {
      FL_ASSIGN_OR_RETURN(step, Describe(std::move(part), std::exchange(inputs, {}), depth));
      inputs.push_back(std::move(step));
    }
    return std::move(inputs.front());
  }

 private:
  absl::StatusOr<Step> Describe(tf::NodeDef node, std::vector<Step> inputs, int depth) {
    Step step{.node = std::move(node), .inputs = std::move(inputs)};
    step.effects = effects_.OfNode(step.node, nullptr);
    step.seeds = SeedsOf(step.node);
    std::set<std::string_view> seen;
    for (int i = static_cast<int>(step.inputs.size()); i < step.node.input_size(); ++i)
      FL_RETURN_IF_ERROR(FindCaptured(step.node.input(i), step, seen, depth));
    Classify(step);
    if (step.inputs.size() != 1) return step;
    if (step.node.op() == "OptionsDataset") {
      if (options_.MergeFromString(Attribute(step.node, "serialized_options").s()))
        return std::move(step.inputs[0]);
    }
    if (ChangesNothing(step)) return std::move(step.inputs[0]);
    // No tally can show that a dataset is endless.
    if (step.kind == Kind::kAssertCardinality && step.count < 0) step.kind = Kind::kOther;
    return step;
  }

  void Classify(Step& step) const {
    const std::string_view family = FamilyOf(step.node);
    if (family == "ZipDataset" && step.inputs.size() > 1) step.kind = Kind::kZip;
    if (step.inputs.size() != 1) return;
    if (family == "GroupByWindowDataset" && OnlyBatches(step)) step.kind = Kind::kBuckets;
    const auto* known = std::ranges::find(kKnownOps, family, &KnownOp::family);
    if (known == std::end(kKnownOps)) return;
    if (!known->count.empty()) {
      std::optional<int64_t> count = editor_.IntegerArgument(step.node, known->count);
      if (!count.has_value()) return;
      if (known->kind == Kind::kShuffle && count == kUnknownSize) count = INT64_MAX;
      if (known->kind == Kind::kRepeat) count = std::max(*count, kEndlessSize);
      if (*count < known->least || (known->kind == Kind::kRepeat && count == 0)) return;
      step.count = *count;
    }
    if (known->kind == Kind::kShuffle && !step.seeds.has_value()) return;
    step.kind = known->kind;
  }

  bool ChangesNothing(const Step& step) const {
    switch (step.kind) {
      case Kind::kTake:
        return step.count < 0;
      case Kind::kSkip:
        return step.count == 0;
      case Kind::kShard:
        return step.count == 1 && editor_.IntegerArgument(step.node, "index") == 0;
      case Kind::kAssertCardinality:
        return ClaimedSize(step.inputs[0], editor_) == step.count;
      default:
        return FamilyOf(step.node) == "ZipDataset";
    }
  }

  bool OnlyBatches(const Step& step) const {
    const auto function = [&](const char* attribute) {
      return editor_.Function(Attribute(step.node, attribute).func().name());
    };
    const tf::FunctionDef* reduce = function("reduce_func");
    const tf::FunctionDef* window_size = function("window_size_func");
    if (reduce == nullptr || window_size == nullptr || function("key_func") == nullptr ||
        !step.effects.repeatable() || !step.captured.empty())
      return false;
    const tf::NodeDef* batch = BatchOfWindows(*reduce);
    if (batch == nullptr) return false;
    // Records that every window drops would be taken for a remainder.
    const auto argument = [&](std::string_view name) {
      return Integer(ProducerIn(*reduce, InputOf(*batch, name)));
    };
    return argument("drop_remainder") == 0 ||
           argument("batch_size") == Integer(ProducerIn(*window_size, FirstResult(*window_size)));
  }

  std::optional<Seeds> SeedsOf(const tf::NodeDef& node) const {
    const std::optional<int64_t> seed = editor_.IntegerArgument(node, "seed");
    const std::optional<int64_t> seed2 = editor_.IntegerArgument(node, "seed2");
    Seeds seeds{.generator = MixText(node.name())};
    const std::optional<tf::Tensor> handle =
        SmallConstant(editor_.Producer(InputOf(node, "seed_generator")));
    if (handle.has_value() && handle->dtype() == tf::DT_RESOURCE && handle->NumElements() == 1)
      seeds.generator = MixText(handle->flat<tf::ResourceHandle>()(0).name());
    // This version keeps its seeds in a resource, which the graph lacks.
    if (node.op() != "ShuffleDatasetV2" && (!seed.has_value() || !seed2.has_value()))
      return std::nullopt;
    seeds.seed = seed.value_or(0);
    seeds.seed2 = seed2.value_or(0);
    seeds.reshuffles = node.attr().contains("reshuffle_each_iteration")
                           ? Attribute(node, "reshuffle_each_iteration").b()
                           : FamilyOf(node).ends_with("ShuffleDataset") ||
                                 Attribute(node, "rerandomize_each_iteration").b();
    return seeds;
  }

  // TensorFlow writes a tensor of datasets as a Pack of them.
  absl::Status FindCaptured(std::string_view input, Step& step, std::set<std::string_view>& seen,
                            int depth) {
    const tf::NodeDef* node = editor_.Producer(input);
    if (node == nullptr || !seen.insert(node->name()).second) return absl::OkStatus();
    if (node->op() == "Pack" && depth < kMaxNesting) {
      for (const std::string& part : node->input())
        FL_RETURN_IF_ERROR(FindCaptured(part, step, seen, depth + 1));
    } else if (MakesDataset(*node)) {
      FL_ASSIGN_OR_RETURN(Step dataset, Read(node->name(), depth + 1));
      EachStep(dataset, [&](const Step& inner) {
        step.effects.Add(
            {.unrepeatable = inner.effects.unrepeatable, .mutation = inner.effects.mutation});
      });
      step.effects.loops |= ClaimedSize(dataset, editor_) == kEndlessSize;
      // Its users refer to it by this name.
      Step alias{.kind = Kind::kPace, .node = NewNode("Identity", {""})};
      alias.node.set_name(node->name());
      (*alias.node.mutable_attr())["T"].set_type(tf::DT_VARIANT);
      step.captured.push_back(Follow(std::move(dataset), std::move(alias)));
    }
    return absl::OkStatus();
  }

  // Empty for a cache in memory, and nullopt for any other op.
  std::optional<std::string> CacheFile(const tf::NodeDef& node) const {
    if (FamilyOf(node) != "CacheDataset") return std::nullopt;
    const std::optional<tf::Tensor> name =
        SmallConstant(editor_.Producer(InputOf(node, "filename")));
    if (!name.has_value() || name->dtype() != tf::DT_STRING || name->NumElements() != 1) return "";
    return name->flat<tf::tstring>()(0);
  }

  // No worker sees all that a cache would hold, so its input is computed anew in each pass. Only
  // what could not be computed again is kept, and that in memory.
  Step WithoutCache(const tf::NodeDef& cache, Step input) {
    EachStep(input, [](Step& step) { step.frozen = true; });
    if (keeps_caches_) return Follow(std::move(input), Step{.node = cache});
    if (!AnyStep(input, [](const Step& step) { return !step.effects.repeatable(); })) return input;
    Step in_memory{.node = cache};
    SetInput(in_memory.node, "filename", editor_.Add(NewConstant(tf::Tensor(tf::tstring()))));
    return Follow(std::move(input), std::move(in_memory));
  }

  GraphEditor& editor_;
  EffectFinder effects_;
  const CacheCheck& is_complete_;
  const bool keeps_caches_;
  tf::data::Options options_;
  int steps_ = 0;
};

// A generator's name depends on what else its process has made, so it gets a number instead.
void CountUsesOfGenerators(Step& last) {
  std::map<uint64_t, uint64_t> numbers;
  std::map<uint64_t, int64_t> uses;
  EachStep(last, [&](Step& step) {
    if (!step.seeds.has_value()) return;
    step.seeds->generator =
        numbers.try_emplace(step.seeds->generator, numbers.size()).first->second;
    step.seeds->use = uses[step.seeds->generator]++;
  });
  EachStep(last, [&](Step& step) {
    if (step.seeds.has_value()) step.seeds->uses = uses[step.seeds->generator];
  });
}

}  // namespace

const tf::NodeDef* BatchOfWindows(const tf::FunctionDef& reduce) {
  const tf::NodeDef* batch = ProducerIn(reduce, FirstResult(reduce));
  if (batch == nullptr || reduce.signature().input_arg_size() < 2) return nullptr;
  const std::string& window = reduce.signature().input_arg(1).name();
  const auto uses_window = [&](const tf::NodeDef& node) {
    return std::ranges::count(node.input(), window) > 0;
  };
  const bool batches =
      FamilyOf(*batch) == "BatchDataset" || FamilyOf(*batch) == "PaddedBatchDataset";
  return batches && InputOf(*batch, "input_dataset") == window &&
                 std::ranges::count_if(reduce.node_def(), uses_window) == 1
             ? batch
             : nullptr;
}

absl::StatusOr<Steps> ReadSteps(GraphEditor& editor, const CacheCheck& is_complete,
                                bool static_shard) {
  StepReader reader(editor, is_complete, /*keeps_caches=*/static_shard);
  FL_ASSIGN_OR_RETURN(Step last, reader.Read(editor.result().input(0), 0));
  CountUsesOfGenerators(last);
  return Steps{std::move(last), reader.options()};
}

}  // namespace feedline::tf_units
