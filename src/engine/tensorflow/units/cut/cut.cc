#include "engine/tensorflow/units/cut/cut.h"

#include <iterator>
#include <numeric>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/tensorflow/units/cut/lift_maps.h"
#include "engine/tensorflow/units/cut/sizes.h"
#include "engine/tensorflow/units/cut/traits.h"
#include "engine/tensorflow/units/cut/verdicts.h"
#include "reactor/macros.h"
#include "units/mix.h"

namespace feedline::tf_units {
namespace {

// A count too large to hold is never reached.
int64_t Times(int64_t a, int64_t b) { return std::max(Repeated(a, b), kEndlessSize); }

bool Has(std::span<const Step> steps, Kind kind) {
  return std::ranges::count(steps, kind, &Step::kind) > 0;
}

template <typename Test>
bool AnyUpTo(const Chain& chain, size_t last, const Test& test) {
  return std::ranges::any_of(std::span(chain).first(last + 1),
                             [&](const Step& step) { return AnyStep(step, test); });
}

// Removes the steps from `first` on, and returns them.
Chain SplitOff(Chain& chain, size_t first) {
  const auto begin = chain.begin() + static_cast<ptrdiff_t>(first);
  Chain rest(std::make_move_iterator(begin), std::make_move_iterator(chain.end()));
  chain.erase(begin, chain.end());
  return rest;
}

bool IsEndlessRepeat(const Step& step) { return step.kind == Kind::kRepeat && step.count < 0; }

// Whether a pass of this repeat can be run without having run the earlier ones.
bool HasSeparatePasses(const Chain& chain, size_t repeat) {
  const bool frozen = chain[repeat].frozen;
  return !AnyUpTo(chain, repeat, [&](const Step& step) {
    return !step.effects.mutation.empty() || (frozen && step.random());
  });
}

// Whether an expansion may give records without end for one element. The endless dataset may be its
// function's, or come to it as an element.
bool MayNeverEnd(const Chain& chain, size_t expansion) {
  const Step& step = chain[expansion];
  return !step.effects.truncates && AnyUpTo(chain, expansion, [&](const Step& other) {
    return other.effects.loops && !other.effects.truncates &&
           (&other == &step || other.kind != Kind::kExpand);
  });
}

// Removes the maps that only stages which let them pass follow, and returns them.
Chain TakeLastMaps(Chain& chain) {
  Chain maps;
  for (size_t i = chain.size(); i-- > 0;) {
    if (IsMovable(chain[i])) {
      maps.insert(maps.begin(), std::move(chain[i]));
      chain.erase(chain.begin() + static_cast<ptrdiff_t>(i));
    } else if (!LetsMapsPass(chain[i])) {
      break;
    }
  }
  return maps;
}

class Cutter {
 public:
  Cutter(int64_t consumers, Purpose purpose, GraphEditor& editor)
      : consumers_(consumers),
        static_shard_(purpose == Purpose::kStaticShard),
        lanes_(purpose == Purpose::kLanes),
        editor_(editor) {}

  Cut Run(Step last) && {
    Chain chain = Unchain(std::move(last));
    cut_.plan.drops_remainder = DropsRemainder(chain, editor_);
    if (consumers_ > 0) TakeOpaqueTail(chain);
    if (cut_.tail.opaque.empty()) TakeBatch(chain);
    cut_.plan.batches_span_laps = !cut_.tail.batch.has_value();
    const std::optional<Step>& batch = cut_.tail.batch;
    if (batch.has_value())
      cut_.plan.batch_size = batch->kind == Kind::kBatch ? batch->count : kIrregularBatches;
    // A lane that is begun again could not tell in what order such a tail had got its records.
    const bool holds_records =
        cut_.plan.batch_size == kIrregularBatches || cut_.tail.shuffle.has_value();
    if (!static_shard_ && !(lanes_ && holds_records) && CanSample(chain)) {
      AddSampledInputs(std::move(chain));
    } else {
      AddInput(std::move(chain), /*alone=*/true);
    }
    DescribeLayout(cut_);
    return std::move(cut_);
  }

 private:
  // A coordinated read's rounds are runs of one task's elements, so each task must do the grouping.
  void TakeOpaqueTail(Chain& chain) {
    for (size_t i = 1; i < chain.size(); ++i) {
      const std::string_view family = FamilyOf(chain[i].node);
      const bool groups = chain[i].kind == Kind::kBatch || family == "GroupByWindowDataset" ||
                          family == "WindowDataset";
      if (!groups || !AnyUpTo(chain, i, IsEndlessRepeat)) continue;
      const std::span<const Step> later = std::span(chain).subspan(i + 1);
      const bool is_plain_tail =
          (chain[i].kind == Kind::kBatch || chain[i].kind == Kind::kBuckets) &&
          std::ranges::all_of(later, IsMovable);
      const auto spans_workers = [](const Step& step) {
        return !step.effects.mutation.empty() || step.kind == Kind::kTake ||
               step.kind == Kind::kSkip || step.kind == Kind::kShard;
      };
      if (!is_plain_tail && std::ranges::none_of(std::span(chain).subspan(i), spans_workers))
        cut_.tail.opaque = SplitOff(chain, i);
      return;
    }
  }

  // Whether the tail can do all that follows the batching step.
  static bool CanEndWith(const Chain& chain, size_t batch) {
    bool counts_records = chain[batch].kind == Kind::kBatch &&
                          !Has(std::span(chain).subspan(batch), Kind::kIgnoreErrors);
    for (size_t i = batch + 1; i < chain.size(); ++i) {
      const Step& step = chain[i];
      if (step.kind == Kind::kTake || step.kind == Kind::kSkip) {
        if (!counts_records || Repeated(step.count, chain[batch].count) < 0) return false;
      } else if (step.kind == Kind::kRepeat || step.kind == Kind::kShuffle) {
        if (step.kind == Kind::kRepeat && !HasSeparatePasses(chain, i)) return false;
        counts_records = false;
      } else if (!IsMovable(step) && step.kind != Kind::kIgnoreErrors) {
        return false;
      }
    }
    return true;
  }

  void TakeBatch(Chain& chain) {
    size_t batch = chain.size() - 1;
    while (batch > 0 && chain[batch].kind != Kind::kBatch && chain[batch].kind != Kind::kBuckets)
      --batch;
    if (batch == 0 || !CanEndWith(chain, batch)) return;
    if (static_shard_ && Has(std::span(chain).subspan(batch), Kind::kShuffle) &&
        !AnyUpTo(chain, chain.size() - 1, IsEndlessRepeat))
      return;
    Cut::Tail& tail = cut_.tail;
    Chain later = SplitOff(chain, batch + 1);
    const int64_t batch_size = tail.batch.emplace(std::move(chain.back())).count;
    chain.pop_back();
    for (Step& step : later) {
      if (step.kind == Kind::kTake || step.kind == Kind::kSkip) {
        step.count *= batch_size;
        SetInput(step.node, "count", editor_.AddInteger(step.count));
        chain.push_back(std::move(step));
      } else if (step.kind == Kind::kRepeat) {
        cut_.plan.laps = Times(cut_.plan.laps, step.count);
      } else if (step.kind != Kind::kShuffle) {
        tail.after_batch.push_back(std::move(step));
      } else if (!tail.shuffle.has_value() || step.count > tail.shuffle->count) {
        tail.shuffle = std::move(step);
      }
    }
  }

  // Whether an unbatch gives back every row of this batch, however the rows were grouped.
  bool IsUndone(const Chain& chain, size_t batch) const {
    const tf::NodeDef& node = chain[batch].node;
    if (FamilyOf(node) != "BatchDataset" && FamilyOf(node) != "ParallelBatchDataset") return false;
    if (node.op() != "BatchDataset" && editor_.IntegerArgument(node, "drop_remainder") != 0)
      return false;
    const std::span<const Step> later = std::span(chain).subspan(batch + 1);
    const auto next = std::ranges::find_if_not(later, IsMovable);
    return next != later.end() && next->kind == Kind::kUnbatch;
  }

  // Whether the step gives the same records when it runs on each unit by itself.
  bool IsDivisible(const Chain& chain, size_t index) const {
    const Step& step = chain[index];
    if (!step.effects.mutation.empty() || (step.frozen && step.effects.draws) ||
        CapturesRandomDataset(step))
      return false;
    if (static_shard_ && !IsMovable(step) && !AnyUpTo(chain, index, IsEndlessRepeat)) return false;
    switch (step.kind) {
      case Kind::kExpand:
        return !MayNeverEnd(chain, index) && !AnyUpTo(chain, index, CapturesRandomDataset);
      case Kind::kRepeat:
        return HasSeparatePasses(chain, index);
      case Kind::kBatch:
        return IsUndone(chain, index);
      case Kind::kMap:
      case Kind::kPace:
      case Kind::kFilter:
      case Kind::kUnbatch:
      case Kind::kIgnoreErrors:
      case Kind::kShuffle:
      case Kind::kAssertCardinality:
        return true;
      default:
        return false;
    }
  }

  // The index of the last step that must see the whole of its input.
  size_t EndOfSource(const Chain& chain) const {
    size_t end = 0;
    for (size_t i = 1; i < chain.size(); ++i) {
      // A body has one tally, which counts one pass.
      const std::span<const Step> body = std::span(chain).subspan(end + 1, i - end - 1);
      const bool lacks_tally = chain[i].kind == Kind::kAssertCardinality &&
                               (Has(body, Kind::kAssertCardinality) || Has(body, Kind::kRepeat));
      if (lacks_tally || !IsDivisible(chain, i)) end = i;
    }
    return end;
  }

  // Whether the chain begins by sampling at random, and may be run on each dataset by itself.
  bool CanSample(const Chain& chain) const {
    const Step& sampler = chain.front();
    if (FamilyOf(sampler.node) != "DirectedInterleaveDataset" || sampler.inputs.size() < 3 ||
        Attribute(sampler.node, "stop_on_empty_dataset").b() || EndOfSource(chain) > 0)
      return false;
    const auto has_own_order = [](const Step& step) {
      if (!step.effects.repeatable()) return true;
      if (step.inputs.empty()) return FamilyOf(step.node) != "RandomDataset" || !step.seeds;
      return step.kind != Kind::kMap && step.kind != Kind::kBatch && step.kind != Kind::kPace;
    };
    if (AnyStep(sampler.inputs.front(), has_own_order) || Has(chain, Kind::kAssertCardinality) ||
        AnyStep(sampler, [](const Step& step) { return !step.effects.mutation.empty(); }) ||
        (Has(chain, Kind::kRepeat) && cut_.plan.laps != 1))
      return false;
    // These would change the datasets' shares, which matters if none is ever used up.
    const bool changes_shares =
        Has(chain, Kind::kFilter) || Has(chain, Kind::kExpand) || Has(chain, Kind::kUnbatch);
    return !changes_shares || !AnyStep(sampler, IsEndlessRepeat);
  }

  void AddSampledInputs(Chain chain) {
    Chain shared;
    for (Step& step : SplitOff(chain, 1)) {
      if (step.kind == Kind::kRepeat) {
        cut_.plan.laps = Times(cut_.plan.laps, step.count);
        cut_.plan.batches_span_laps = true;
      } else {
        shared.push_back(std::move(step));
      }
    }
    cut_.tail.before_batch = TakeLastMaps(shared);
    std::vector<Step>& datasets = chain.front().inputs;
    cut_.selector = std::move(datasets.front());
    for (size_t i = 1; i < datasets.size(); ++i) {
      Chain own = Unchain(std::move(datasets[i]));
      for (Step step : shared) {
        if (step.seeds.has_value()) {
          step.seeds->generator = Mix(step.seeds->generator, i);
          if (step.seeds->given())
            step.seeds->seed2 = static_cast<int64_t>(Mix(step.seeds->seed2, i));
        }
        own.push_back(std::move(step));
      }
      AddInput(std::move(own), /*alone=*/false);
    }
  }

  void AddInput(Chain chain, bool alone) {
    Chain later = SplitOff(chain, EndOfSource(chain) + 1);
    Cut::Input input{.source = Rechain(std::move(chain))};
    const bool errors_ignored =
        Has(later, Kind::kIgnoreErrors) || Has(cut_.tail.after_batch, Kind::kIgnoreErrors);
    input.body = LiftMaps(input.source, errors_ignored, editor_);
    for (Step& step : later) {
      const bool expanded = Has(input.body, Kind::kExpand) || Has(input.body, Kind::kUnbatch);
      if (step.kind == Kind::kRepeat) {
        input.passes = Times(input.passes, step.count);
      } else if (step.kind == Kind::kShuffle && !expanded && step.seeds.has_value()) {
        // After a repeat, even a fixed order differs between passes.
        step.seeds->reshuffles |= input.passes != 1;
        input.source = Follow(std::move(input.source), std::move(step));
      } else {
        input.body.push_back(std::move(step));
      }
    }
    if (alone) cut_.tail.before_batch = TakeLastMaps(input.body);
    if (cut_.tail.batch.has_value()) KeepBodyRepeatable(input);

    input.pass_size = ExactSize(input.source, editor_);
    const bool needs_laps =
        input.pass_size == kUnknownSize || Has(input.body, Kind::kAssertCardinality);
    if (needs_laps && alone && cut_.plan.laps == 1 && input.passes != 1) {
      cut_.plan.laps = std::exchange(input.passes, 1);
      cut_.plan.batches_span_laps = true;
    }
    Judge(input.source);
    cut_.plan.inputs.push_back(PlanOf(input, alone));
    cut_.inputs.push_back(std::move(input));
  }

  // A batch's remainder is read a second time, and must then be the same.
  static void KeepBodyRepeatable(Cut::Input& input) {
    size_t end = input.body.size();
    while (end > 0 && input.body[end - 1].effects.repeatable()) --end;
    Chain rest = SplitOff(input.body, end);
    for (Step& step : std::exchange(input.body, std::move(rest)))
      input.source = Follow(std::move(input.source), std::move(step));
  }

  void Judge(const Step& source) {
    UnitPlan& plan = cut_.plan;
    if (plan.one_worker) return;
    if (std::string reason = WhyOneWorker(source); !reason.empty()) {
      plan.one_worker = true;
      plan.bottleneck = std::move(reason);
    }
    if (plan.bottleneck.empty()) plan.bottleneck = WhyWorkIsRepeated(source);
  }

  UnitPlan::Input PlanOf(const Cut::Input& input, bool alone) const {
    constexpr int64_t kLargestStep = int64_t{1} << 30;
    UnitPlan::Input plan{.size = Repeated(input.pass_size, input.passes)};
    if (plan.size == kUnknownSize && input.passes == kEndlessSize) plan.size = kEndlessSize;
    if (input.passes != 1 && input.pass_size > 0) plan.pass_size = input.pass_size;
    const auto align_to = [&](int64_t size) {
      if (size > 0 && size <= kLargestStep && std::lcm(plan.step, size) <= kLargestStep)
        plan.step = std::lcm(plan.step, size);
    };
    bool one_to_one = alone;
    bool batched = false;
    for (const Step& step : input.body) {
      if (step.kind == Kind::kExpand && plan.least_positions == 1)
        plan.least_positions = std::max<int64_t>(step.count, 1);
      plan.expands |= step.kind == Kind::kExpand;
      if (step.kind == Kind::kShuffle)
        plan.least_records = std::max(plan.least_records, step.count);
      if (step.kind == Kind::kAssertCardinality) plan.tally = Times(step.count, input.passes);
      if (step.kind == Kind::kBatch && one_to_one) align_to(step.count);
      one_to_one &= step.kind != Kind::kExpand && step.kind != Kind::kFilter &&
                    (step.kind != Kind::kUnbatch || batched);
      if (!IsMovable(step)) batched = step.kind == Kind::kBatch;
    }
    const std::optional<Step>& batch = cut_.tail.batch;
    const int64_t batch_size =
        one_to_one && batch.has_value() ? std::max<int64_t>(batch->count, 1) : 1;
    align_to(Repeated(batch_size, std::max<int64_t>(consumers_, 1)));
    if (static_shard_ && (plan.least_positions > 1 || plan.least_records > 0))
      plan.fixed_positions = input.pass_size > 0 ? input.pass_size : INT64_MAX;
    return plan;
  }

  const int64_t consumers_;
  const bool static_shard_;
  const bool lanes_;
  GraphEditor& editor_;
  Cut cut_;
};

}  // namespace

absl::StatusOr<Cut> CutSteps(Step last, int64_t consumers, Purpose purpose, GraphEditor& editor) {
  FL_RETURN_IF_ERROR(CheckSelectionsAreSeeded(last));
  if (const int64_t size = ClaimedSize(last, editor); consumers > 0 && size >= 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "Round robin reads require that the input dataset has infinite cardinality, but the "
        "dataset has cardinality ",
        size, ". Add .repeat() before distributing it."));
  }
  Cut cut = Cutter(consumers, purpose, editor).Run(std::move(last));
  if (consumers > 0 && cut.plan.one_worker) {
    return absl::FailedPreconditionError(absl::StrCat(
        "A coordinated read with dynamic sharding needs every worker. ", cut.plan.bottleneck));
  }
  return cut;
}

}  // namespace feedline::tf_units
