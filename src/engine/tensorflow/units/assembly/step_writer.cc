#include "engine/tensorflow/units/assembly/step_writer.h"

#include <utility>

#include "engine/tensorflow/units/stages/random_stages.h"
#include "engine/tensorflow/units/stages/sleep_stage.h"
#include "reactor/macros.h"
#include "units/mix.h"

namespace feedline::tf_units {
namespace {

// Stands for a number of iterators that has no bound. It is odd, so that no product of it is 0.
constexpr uint64_t kManyIterators = (1 << 20) + 1;

Timing TimingOfInputs(const Step& step, Timing timing) {
  // A finite repeat makes one iterator more than it reads.
  if (step.kind == Kind::kRepeat)
    timing.per_pass *= step.count < 0 ? kManyIterators : static_cast<uint64_t>(step.count) + 1;
  timing.per_pass = std::max<uint64_t>(timing.per_pass, 1);
  return timing;
}

// Whether the step's elements have the components of its input's, whatever those are.
bool PassesComponentsOn(const Step& step) {
  return step.kind != Kind::kMap && step.kind != Kind::kExpand &&
         (step.node.attr().contains("predicate") || ElementFunctionAttribute(step.node) == nullptr);
}

bool CanCarryKeys(const Step& step) {
  switch (step.kind) {
    case Kind::kMap:
    case Kind::kExpand:
      return ElementFunctionAttribute(step.node) != nullptr;
    case Kind::kPace:
    case Kind::kFilter:
    case Kind::kUnbatch:
    case Kind::kIgnoreErrors:
    case Kind::kShuffle:
      return true;
    default:
      return FamilyOf(step.node) == "BatchDataset" || FamilyOf(step.node) == "ParallelBatchDataset";
  }
}

}  // namespace

absl::StatusOr<std::string> StepWriter::WriteTree(Step step, Timing timing) {
  if (step.frozen && !timing.frozen) timing = {.clock = timing.clock, .frozen = true};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    FL_ASSIGN_OR_RETURN(const std::string input,
                        WriteTree(std::move(step.inputs[i]), TimingOfInputs(step, timing)));
    step.node.set_input(static_cast<int>(i), input);
  }
  const Written input{.node = step.node.input().empty() ? "" : step.node.input(0)};
  FL_ASSIGN_OR_RETURN(Written written, WriteAfter(input, std::move(step), false, timing));
  return std::move(written.node);
}

absl::Status StepWriter::Prepare(Written input, Step& step, bool keeps_key, const Timing& timing) {
  for (Step& alias : std::exchange(step.captured, {})) {
    const Timing often{timing.clock, kManyIterators, timing.frozen};
    FL_ASSIGN_OR_RETURN(const std::string dataset, WriteTree(std::move(alias.inputs[0]), often));
    alias.node.set_input(0, dataset);
    *editor_.Producer(alias.node.name()) = alias.node;
  }
  const bool keyed = step.effects.draws || keeps_key;
  input = WithKeys(std::move(input), keyed, timing);
  if (keyed && step.kind == Kind::kUnbatch)
    input.node = WriteStage(SpreadKeysStage(), {input.node});
  if (!step.node.input().empty()) step.node.set_input(0, input.node);
  if (!keyed || ElementFunctionAttribute(step.node) == nullptr) return absl::OkStatus();
  return draws_.TakeKeys(step, keeps_key);
}

absl::StatusOr<Written> StepWriter::WriteAfter(Written input, Step step, bool keeps_key,
                                               const Timing& timing) {
  keeps_key = keeps_key && (input.keyed || step.effects.draws) && CanCarryKeys(step);
  FL_RETURN_IF_ERROR(Prepare(std::move(input), step, keeps_key, timing));
  Written written{.keyed = keeps_key || (step.effects.draws && PassesComponentsOn(step))};
  const bool batches = step.kind == Kind::kBatch;
  written.node = WriteNode(std::move(step), timing);
  if (written.keyed && batches) written.node = WriteStage(FirstKeyStage(), {written.node});
  return WithKeys(std::move(written), keeps_key, timing);
}

std::string StepWriter::WriteStage(Stage stage, const std::vector<std::string>& inputs) {
  return editor_.Add(stages_.Add(std::move(stage), inputs, editor_.AddInteger(0)));
}

Written StepWriter::WithKeys(Written input, bool keyed, const Timing& timing) {
  if (input.keyed == keyed) return input;
  return {WriteStage(keyed ? AddKeysStage(timing.NewTurns()) : DropKeysStage(), {input.node}),
          keyed};
}

Seeds StepWriter::SeedsFor(const Step& step) const {
  Seeds seeds = step.seeds.value_or(Seeds());
  if (seeds.given()) return seeds;
  seeds.seed = static_cast<int64_t>(Mix(step.frozen ? 0 : entropy_, seeds.generator));
  seeds.seed2 = 1;
  return seeds;
}

std::string StepWriter::WriteNode(Step step, const Timing& timing) {
  if (const std::optional<int64_t> pause = editor_.IntegerArgument(step.node, "sleep_microseconds"))
    return WriteStage(SleepStage(absl::Microseconds(*pause)), {step.node.input(0)});
  if (!step.seeds.has_value()) return editor_.Add(std::move(step.node));
  const Seeds seeds = SeedsFor(step);
  if (step.kind == Kind::kShuffle) {
    ShuffleSpec spec{step.count, seeds.seed, seeds.seed2, std::nullopt, seeds.use, seeds.uses};
    if (seeds.reshuffles) spec.turns = timing.NewTurns();
    return WriteStage(ShuffleStage(std::move(spec)), {step.node.input(0)});
  }
  const std::string_view family = FamilyOf(step.node);
  if (seeds.reshuffles && (family == "GlobalShuffleDataset" || family == "RandomDataset"))
    return WriteReseeded(std::move(step), seeds, timing);
  SetInput(step.node, "seed", editor_.AddInteger(seeds.seed));
  SetInput(step.node, "seed2", editor_.AddInteger(seeds.seed2));
  return editor_.Add(std::move(step.node));
}

// The op's own generator would count this worker's iterators. So a flat_map over one pair of seeds
// builds the op anew in each turn.
std::string StepWriter::WriteReseeded(Step step, const Seeds& seeds, const Timing& timing) {
  tf::NodeDef pair =
      NewNode("TensorDataset", {editor_.AddInteger(seeds.seed), editor_.AddInteger(seeds.seed2)});
  // Declare fills in the attribute that the node has.
  (*pair.mutable_attr())["Toutput_types"].mutable_list();
  Declare(pair, {{tf::DT_INT64}, {tf::DT_INT64}});
  const std::string reseeded = WriteStage(ReseedStage(timing.NewTurns()), {editor_.Add(pair)});
  tf::NodeDef flat_map = NewNode("FlatMapDataset", {reseeded});
  Declare(flat_map, DeclaredSignature(step.node).value_or(Signature()));
  tf::AttrValue::ListValue& captured = *(*flat_map.mutable_attr())["Targuments"].mutable_list();

  tf::FunctionDef function;
  function.mutable_signature()->set_name("reseeded");
  function.mutable_signature()->set_is_stateful(true);
  SetInput(step.node, "seed", InsertArgument(function, 0, tf::DT_INT64));
  SetInput(step.node, "seed2", InsertArgument(function, 1, tf::DT_INT64));
  SetInput(step.node, "seed_generator",
           AddNode(function, NewNode("DummySeedGenerator", {}), "handle"));
  if (const std::string input = InputOf(step.node, "input_dataset"); !input.empty()) {
    flat_map.add_input(input);
    captured.add_type(tf::DT_VARIANT);
    SetInput(step.node, "input_dataset", InsertArgument(function, 2, tf::DT_VARIANT));
  }
  InsertResult(function, 0, tf::DT_VARIANT, AddNode(function, std::move(step.node), "handle"));
  (*flat_map.mutable_attr())["f"].mutable_func()->set_name(
      editor_.Add(std::move(function)).signature().name());
  return editor_.Add(std::move(flat_map));
}

}  // namespace feedline::tf_units
