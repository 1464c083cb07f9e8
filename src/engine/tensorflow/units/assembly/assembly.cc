#include "engine/tensorflow/units/assembly/assembly.h"

#include <span>
#include <utility>

#include "engine/tensorflow/units/assembly/batch_nodes.h"
#include "engine/tensorflow/units/assembly/step_writer.h"
#include "engine/tensorflow/units/stages/tail_stages.h"
#include "reactor/macros.h"
#include "units/mix.h"

namespace feedline::tf_units {
namespace {

bool AnyDraws(std::span<const Step> steps) {
  return std::ranges::any_of(steps, [](const Step& step) { return step.effects.draws; });
}

bool HasRandomAccess(const Step& source) {
  const std::string_view family = FamilyOf(source.node);
  return family == "RangeDataset" || family == "TensorSliceDataset" || family == "TensorDataset";
}

// Whether the source only rearranges constants, and so cannot fail.
bool IsConstant(const Step& source) {
  return !AnyStep(source, [](const Step& step) {
    constexpr Kind kRearranging[] = {Kind::kShuffle, Kind::kRepeat, Kind::kTake, Kind::kSkip,
                                     Kind::kZip};
    return !HasRandomAccess(step) && std::ranges::count(kRearranging, step.kind) == 0;
  });
}

class Assembler {
 public:
  Assembler(Cut cut, tf::data::Options options, const UnitTask& task, GraphEditor& editor,
            StageSet& stages)
      : cut_(std::move(cut)),
        options_(std::move(options)),
        task_(task),
        editor_(editor),
        writer_(editor, stages, task) {
    own_timing_.clock->Begin(Mix(task.epoch, task.salt));
  }

  absl::StatusOr<std::shared_ptr<LabelQueue>> Run() && {
    Cut::Tail& tail = cut_.tail;
    FL_ASSIGN_OR_RETURN(Written last, WriteFeed());
    if (tail.batch.has_value()) {
      FL_ASSIGN_OR_RETURN(last, WriteBatcher(std::move(last), *std::move(tail.batch)));
    } else {
      FL_ASSIGN_OR_RETURN(last, WriteChain(last, std::move(tail.before_batch), false, own_timing_));
    }
    FL_ASSIGN_OR_RETURN(last, WriteChain(last, std::move(tail.after_batch), false, own_timing_));
    for (Step& step : tail.opaque) {
      FL_ASSIGN_OR_RETURN(last, writer_.WriteAfter(last, std::move(step), false, own_timing_));
    }
    if (task_.seed.has_value()) writer_.Reseed(*task_.seed);
    editor_.result().set_input(0, WriteOptions(last.node));
    return labels_;
  }

 private:
  // `tally` is that of the body which the chain is, or null in the tail.
  absl::StatusOr<Written> WriteChain(Written last, Chain chain, bool keeps_key,
                                     const Timing& timing,
                                     const std::shared_ptr<Tally>& tally = nullptr) {
    for (size_t i = 0; i < chain.size(); ++i) {
      Step& step = chain[i];
      if (step.kind == Kind::kAssertCardinality) {
        last.node = writer_.WriteStage(TallyStage(tally), {last.node});
      } else if (step.kind == Kind::kIgnoreErrors && tally != nullptr) {
        // A body's records have no groups yet.
        const auto none = std::make_shared<LabelQueue>();
        last.node = writer_.WriteStage(IgnoreErrorsStage(none, nullptr, task_.supply), {last.node});
      } else if (step.kind == Kind::kIgnoreErrors) {
        const auto before = std::exchange(labels_, std::make_shared<LabelQueue>());
        last.node =
            writer_.WriteStage(IgnoreErrorsStage(before, labels_, task_.supply), {last.node});
      } else {
        KeepCount(step);
        // Units of one size would otherwise all be mixed alike.
        if (step.seeds.has_value()) step.seeds->reshuffles = true;
        const bool needed = keeps_key || AnyDraws(std::span(chain).subspan(i + 1));
        FL_ASSIGN_OR_RETURN(last, writer_.WriteAfter(last, std::move(step), needed, timing));
      }
    }
    return writer_.WithKeys(std::move(last), keeps_key, timing);
  }

  // Without this, a function's OUT_OF_RANGE would end the records early, and nobody would notice.
  static void KeepCount(Step& step) {
    if (step.kind == Kind::kMap && ElementFunctionAttribute(step.node) != nullptr)
      (*step.node.mutable_attr())["preserve_cardinality"].set_b(true);
  }

  absl::StatusOr<Written> WriteFeed() {
    const Cut::Tail& tail = cut_.tail;
    Feed::Settings settings{.group_size = tail.opaque.empty() ? 1 : 0,
                            .ends_at_breaks = tail.batch.has_value(),
                            .gives_keys = AnyDraws(tail.before_batch)};
    settings.takes_keys = settings.gives_keys || AnyDraws(tail.after_batch);
    if (tail.batch.has_value()) {
      const bool fixed = tail.batch->kind == Kind::kBatch;
      if (fixed) settings.group_size = tail.batch->count;
      // A shuffle holds elements back until a break, so it needs one as a remainder does.
      settings.batch_size =
          fixed && !tail.shuffle.has_value() ? tail.batch->count : kIrregularBatches;
    }
    std::vector<Feed::Input> inputs(cut_.inputs.size());
    std::vector<std::string> datasets;
    for (size_t i = 0; i < inputs.size(); ++i) {
      FL_ASSIGN_OR_RETURN(datasets.emplace_back(), WriteInput(i, settings.takes_keys, inputs[i]));
    }
    if (cut_.selector.has_value()) {
      FL_ASSIGN_OR_RETURN(datasets.emplace_back(), WriteSelector(*std::move(cut_.selector)));
    }
    feed_ = std::make_shared<Feed>(task_, settings, std::move(inputs), selector_clock_);
    labels_ = feed_->labels();
    return Written{writer_.WriteStage(Feed::StageFor(feed_), datasets), settings.gives_keys};
  }

  absl::StatusOr<std::string> WriteInput(size_t index, bool keeps_key, Feed::Input& running) {
    Cut::Input& input = cut_.inputs[index];
    const bool keyed = keeps_key || AnyDraws(input.body);
    SourceCursor::Layout layout{.passes = input.passes,
                                .pass_size = input.pass_size,
                                .seeks = input.pass_size > 0 && HasRandomAccess(input.source),
                                .is_constant = IsConstant(input.source),
                                .first_pass = task_.epoch * PassesInEpoch(input)};
    if (keyed) layout.key_salt = Mix(index, task_.shard);
    const Timing timing{.clock = std::make_shared<PassClock>()};
    running.cursor = std::make_shared<SourceCursor>(layout, timing.clock, task_.supply);
    running.bare = input.body.empty();
    records_may_fail_ |= !running.bare || !layout.is_constant;
    FL_ASSIGN_OR_RETURN(std::string source, writer_.WriteTree(std::move(input.source), timing));
    if (running.bare) return source;
    const Written unit{writer_.WriteStage(UnitStage(running.cursor, keyed), {source}), keyed};
    FL_ASSIGN_OR_RETURN(Written body, WriteChain(unit, std::move(input.body), keeps_key,
                                                 {.clock = running.body_clock}, running.tally));
    return std::move(body.node);
  }

  uint64_t PassesInEpoch(const Cut::Input& input) const {
    if (input.passes == kEndlessSize || cut_.plan.laps == kEndlessSize) return uint64_t{1} << 32;
    return static_cast<uint64_t>(input.passes) * static_cast<uint64_t>(cut_.plan.laps);
  }

  absl::StatusOr<std::string> WriteSelector(Step selector) {
    EachStep(selector, [&](Step& step) {
      if (!step.seeds.has_value()) return;
      const Seeds seeds = writer_.SeedsFor(step);
      step.seeds = {
          .seed = static_cast<int64_t>(Mix(seeds.seed, seeds.seed2, task_.epoch, task_.salt)),
          .seed2 = 1,
          .reshuffles = true};
    });
    return writer_.WriteTree(std::move(selector), {.clock = selector_clock_});
  }

  absl::StatusOr<Written> WriteBatcher(Written last, Step batch) {
    Cut::Tail& tail = cut_.tail;
    Chain& maps = tail.before_batch;
    BatcherSpec spec{.feed = feed_,
                     .labels = std::make_shared<LabelQueue>(),
                     .gives_keys = AnyDraws(tail.after_batch)};
    const LaneRules* lane = task_.supply->lane();
    if (tail.shuffle.has_value() && (lane == nullptr || !lane->keeps_order)) {
      const Seeds seeds = writer_.SeedsFor(*tail.shuffle);
      spec.shuffle_size = tail.shuffle->count;
      spec.shuffle_seed = Mix(seeds.seed, seeds.seed2, task_.epoch, task_.salt);
    }
    std::optional<Step> fused;
    if (!maps.empty() && WouldFuse(maps.back(), batch, options_)) {
      fused = std::move(maps.back());
      maps.pop_back();
    }
    records_may_fail_ |= !maps.empty();
    const bool keeps_key = fused.has_value() && fused->effects.draws;
    FL_ASSIGN_OR_RETURN(last, WriteChain(last, std::move(maps), keeps_key, own_timing_));
    if (fused.has_value()) {
      KeepCount(*fused);
      FL_RETURN_IF_ERROR(writer_.Prepare(last, *fused, false, own_timing_));
      batch.node = Fuse(*fused, batch, editor_);
    } else if (batch.kind == Kind::kBuckets) {
      spec.bucketed = std::make_shared<Bucketed>();
      BatchSerialsToo(batch, editor_);
      batch.node.set_input(0,
                           writer_.WriteStage(SerialsStage(labels_, spec.bucketed), {last.node}));
    } else {
      if (records_may_fail_)
        last.node = writer_.WriteStage(WholeBatchesStage(batch.count), {last.node});
      batch.node.set_input(0, last.node);
    }
    labels_ = spec.labels;
    const bool keyed = spec.gives_keys;
    return Written{writer_.WriteStage(BatcherStage(std::move(spec)), {editor_.Add(batch.node)}),
                   keyed};
  }

  std::string WriteOptions(const std::string& input) {
    options_.set_deterministic(true);
    // The rewrite for slack refuses stages that it does not know, and no checkpoint is ever made.
    options_.set_slack(false);
    options_.set_symbolic_checkpoint(false);
    tf::NodeDef node = NewNode("OptionsDataset", {input});
    (*node.mutable_attr())["serialized_options"].set_s(options_.SerializeAsString());
    // The op must declare something, but its kernel goes by its input.
    Declare(node, {{tf::DT_VARIANT}});
    return editor_.Add(std::move(node));
  }

  Cut cut_;
  tf::data::Options options_;
  const UnitTask& task_;
  GraphEditor& editor_;
  StepWriter writer_;
  // For the stages whose draws no other task repeats.
  const Timing own_timing_{.clock = std::make_shared<PassClock>()};
  const std::shared_ptr<PassClock> selector_clock_ = std::make_shared<PassClock>();
  std::shared_ptr<Feed> feed_;
  bool records_may_fail_ = false;
  // Has the groups of the elements of what was written last.
  std::shared_ptr<LabelQueue> labels_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<LabelQueue>> Assemble(Cut cut, tf::data::Options options,
                                                     const UnitTask& task, GraphEditor& editor,
                                                     StageSet& stages) {
  return Assembler(std::move(cut), std::move(options), task, editor, stages).Run();
}

}  // namespace feedline::tf_units
