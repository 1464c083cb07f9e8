#include "engine/tensorflow/units/cut/verdicts.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/tensorflow/units/cut/lift_maps.h"
#include "reactor/macros.h"

namespace feedline::tf_units {
namespace {

bool Selects(const Step& step) {
  return step.kind == Kind::kTake || step.kind == Kind::kSkip || step.kind == Kind::kShard;
}

absl::Status CheckSeededBelow(const Step& step, const Step* selection) {
  const bool hidden = FamilyOf(step.node).ends_with("ShuffleDataset") && step.seeds.has_value() &&
                      !step.seeds->given() && !step.seeds->reshuffles;
  if (hidden && selection != nullptr) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The pipeline has `", NameOf(*selection), "` after a `", NameOf(step),
        "` with reshuffle_each_iteration=False and no seed. Only the trainer knows that order, so "
        "workers would select other records, and a split would leak. Give the shuffle a seed."));
  }
  // To count the elements of many passes splits nothing off.
  if (step.kind == Kind::kRepeat && step.count != 1) selection = nullptr;
  if (Selects(step)) selection = &step;
  for (const Step& input : step.inputs) FL_RETURN_IF_ERROR(CheckSeededBelow(input, selection));
  return absl::OkStatus();
}

bool ReadsFiles(const Step& step) {
  const std::string_view family = FamilyOf(step.node);
  return step.kind == Kind::kCachedFile || family == "LoadDataset" ||
         (step.inputs.empty() && !InputOf(step.node, "filenames").empty());
}

// Whether the step would have been divided, had no later one needed its whole output.
bool IsDivisible(const Step& step) {
  if (step.frozen && step.effects.draws) return false;
  if (step.kind == Kind::kExpand)
    return (!step.effects.loops || step.effects.truncates) && !AnyStep(step, CapturesRandomDataset);
  return IsMovable(step) || step.kind == Kind::kFilter || step.kind == Kind::kUnbatch ||
         step.kind == Kind::kIgnoreErrors || step.kind == Kind::kShuffle ||
         step.kind == Kind::kRepeat;
}

std::string_view RemedyFor(const Step& step) {
  if (step.frozen && step.effects.draws) return "Move the random stage after the cache.";
  if (AnyStep(step, CapturesRandomDataset))
    return "Build the shuffled datasets inside its function, or use sample_from_datasets.";
  if (Selects(step))
    return "Apply it to the list of files or rows, before they are read, filtered or batched.";
  switch (step.kind) {
    case Kind::kExpand:
      return "Have its function build a finite dataset, and repeat after it.";
    case Kind::kBatch:
    case Kind::kBuckets:
      return "Batch once, and follow that only with map, shuffle, repeat and prefetch.";
    case Kind::kAssertCardinality:
      return "Assert the cardinality once, before any repeat or batch.";
    case Kind::kZip:
      return "Apply it to the lists of files or rows, and read them afterwards.";
    default:
      break;
  }
  if (FamilyOf(step.node) == "ConcatenateDataset")
    return "Concatenate the lists of files or rows, and read them afterwards.";
  if (FamilyOf(step.node) == "DirectedInterleaveDataset") {
    return "Sample once, with fixed weights and stop_on_empty_dataset=False, and filter each "
           "dataset before that.";
  }
  return "Move costly stages after it, or move it into the function of an interleave over files.";
}

// `later` holds the steps that follow `step`, the nearest last.
std::string Blame(const Step& step, std::vector<const Step*>& later) {
  if (step.kind == Kind::kCachedFile) {
    return "Every worker reads the whole of the file that `cache` wrote. Remove the cache, or save "
           "the dataset and load that.";
  }
  if (ReadsFiles(step)) {
    return absl::StrCat("Every worker reads all the files of `", NameOf(step),
                        "`. Make a dataset of their names, and interleave a reader over it.");
  }
  later.push_back(&step);
  const bool maps = step.kind == Kind::kMap || FamilyOf(step.node) == "SleepDataset";
  if (maps || step.kind == Kind::kExpand) {
    const auto holds_it = [&](const Step* other) {
      const bool passes = maps && (LetsMapsPass(*other) || other->kind == Kind::kZip);
      return !IsDivisible(*other) && !passes;
    };
    auto culprit = std::find_if(later.rbegin(), later.rend(), holds_it);
    if (culprit == later.rend()) {
      culprit = std::find_if(later.rbegin(), later.rend(),
                             [](const Step* other) { return !IsDivisible(*other); });
    }
    const Step& blamed = culprit == later.rend() ? *later.front() : **culprit;
    return absl::StrCat(
        "`", NameOf(blamed), "` cannot be divided, so every worker repeats ",
        &blamed == &step ? "it" : absl::StrCat("the `", NameOf(step), "` before it"), ". ",
        RemedyFor(blamed));
  }
  // A sampler's first input only draws numbers.
  const size_t first = FamilyOf(step.node) == "DirectedInterleaveDataset" ? 1 : 0;
  for (size_t i = first; i < step.inputs.size(); ++i) {
    if (std::string text = Blame(step.inputs[i], later); !text.empty()) return text;
  }
  later.pop_back();
  return "";
}

}  // namespace

absl::Status CheckSelectionsAreSeeded(const Step& last) { return CheckSeededBelow(last, nullptr); }

std::string WhyOneWorker(const Step& source) {
  std::string text;
  AnyStep(source, [&](const Step& step) {
    if (!step.effects.mutation.empty()) {
      text = absl::StrCat("`", NameOf(step), "` changes state with ", step.effects.mutation,
                          ", so only one worker can run the pipeline. Compute the value from the "
                          "element, or from enumerate.");
    } else if (!step.effects.unrepeatable.empty()) {
      text = absl::StrCat("`", NameOf(step), "` depends on ", step.effects.unrepeatable,
                          ", which may differ between runs, so only one worker can run the "
                          "pipeline. Remove that, or move it to a map just before or after the "
                          "last batch.");
    }
    return !text.empty();
  });
  return text;
}

std::string WhyWorkIsRepeated(const Step& source) {
  std::vector<const Step*> later;
  return Blame(source, later);
}

}  // namespace feedline::tf_units
