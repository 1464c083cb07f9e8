#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/tensorflow/units/cut/step.h"
#include "feedline/dataset.h"
#include "units/plan.h"

namespace feedline::tf_units {

// A pipeline that has been cut into its sources, their bodies and one tail. docs/epochs.md explains
// these three parts.
struct Cut {
  struct Input {
    Step source;
    // How often the source is read in a lap, or kEndlessSize.
    int64_t passes = 1;
    // The size of each of those passes, or negative.
    int64_t pass_size = kUnknownSize;
    Chain body;
  };

  struct Tail {
    // Maps and prefetches.
    Chain before_batch;
    std::optional<Step> batch;
    std::optional<Step> shuffle;
    // Maps, prefetches and ignore_errors.
    Chain after_batch;
    // Any stages, in place of the three above. Their elements have no labels.
    Chain opaque;
  };

  std::vector<Input> inputs;
  // Draws the index of an input, if there are several.
  std::optional<Step> selector;
  Tail tail;
  // All but its details.
  UnitPlan plan;
};

// What a pipeline is being cut for. The numeric values are stored, so they must not change.
enum class Purpose : uint8_t {
  kFirstCome = 0,
  // A finite static shard keeps its local order. An endless one is cut after its repeat, so that it
  // can resume at the start of a pass.
  kStaticShard = 1,
  kLanes = 2,
};

// The same steps always give the same cut. `consumers` is as in PlanRequest.
absl::StatusOr<Cut> CutSteps(Step last, int64_t consumers, Purpose purpose, GraphEditor& editor);

}  // namespace feedline::tf_units
