#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/tensorflow/units/graph/effects.h"

namespace feedline::tf_units {

enum class Kind : uint8_t {
  // One element in, one out.
  kMap,
  // Passes its input on unchanged, as prefetch does.
  kPace,
  kFilter,
  // flat_map and interleave.
  kExpand,
  kUnbatch,
  kIgnoreErrors,
  kShuffle,
  kRepeat,
  kTake,
  kSkip,
  kShard,
  kAssertCardinality,
  // Makes one element of each `count`.
  kBatch,
  // A group_by_window that only batches each window.
  kBuckets,
  kZip,
  // A file cache that is complete. Its node keeps its original input, which it never reads.
  kCachedFile,
  kOther,
};

struct Seeds {
  int64_t seed = 0;
  int64_t seed2 = 0;
  // Each iterator gets new draws.
  bool reshuffles = false;
  // Identifies the generator of seeds. All uses of one dataset share a generator, and take turns at
  // it.
  uint64_t generator = 0;
  int64_t use = 0;
  int64_t uses = 1;

  bool given() const { return seed != 0 || seed2 != 0; }
};

// One dataset op of a pipeline, together with all the ops that come before it.
struct Step {
  Kind kind = Kind::kOther;
  tf::NodeDef node;
  // These take the place of the node's first inputs.
  std::vector<Step> inputs;
  // Datasets that the node's other inputs hold.
  std::vector<Step> captured;
  // The op's main argument: a count, a batch's or buffer's size, or a cycle's length. An endless
  // repeat has kEndlessSize.
  int64_t count = 0;
  // For an op that draws by itself, such as a shuffle.
  std::optional<Seeds> seeds;
  Effects effects;
  // A cache followed it, so its draws must be the same in every pass and epoch.
  bool frozen = false;

  bool random() const { return effects.draws || seeds.has_value(); }
};

// Whether `test` holds for the step or for any that it depends on.
template <typename Test>
bool AnyStep(const Step& step, const Test& test) {
  const auto below = [&](const Step& other) { return AnyStep(other, test); };
  return test(step) || std::ranges::any_of(step.inputs, below) ||
         std::ranges::any_of(step.captured, below);
}

// Visits each step after those that it depends on.
template <typename Visit>
void EachStep(Step& step, const Visit& visit) {
  for (Step& input : step.inputs) EachStep(input, visit);
  for (Step& captured : step.captured) EachStep(captured, visit);
  visit(step);
}

// A sequence of steps, in the order in which elements pass through them. Each step's input is the
// one before it, and so is left out of its `inputs`.
using Chain = std::vector<Step>;

// The chain's first step has no input, or several.
Chain Unchain(Step last);
Step Rechain(Chain chain);
Step Follow(Step input, Step step);

// The name that Python's API has for it.
std::string NameOf(const Step& step);

// Whether it captures a dataset whose iterators each give something else.
bool CapturesRandomDataset(const Step& step);

}  // namespace feedline::tf_units
