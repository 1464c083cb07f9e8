#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/tensorflow/units/assembly/keyed_draws.h"
#include "engine/tensorflow/units/stages/turns.h"
#include "engine/units.h"

namespace feedline::tf_units {

// Where a step stands among the passes of its source, body or tail.
struct Timing {
  std::shared_ptr<PassClock> clock;
  // The most iterators that the step has in one pass, or in one that a cache holds.
  uint64_t per_pass = 1;
  bool frozen = false;

  Turns NewTurns() const { return {clock, per_pass, frozen}; }
};

// A dataset that has been written to the graph.
struct Written {
  std::string node;
  // Its elements end with a key.
  bool keyed = false;
};

// Writes steps back into the graph. Every random choice in them is derived from the task's seeds
// and entropy, so that it can be repeated.
class StepWriter {
 public:
  StepWriter(GraphEditor& editor, StageSet& stages, const UnitTask& task)
      : editor_(editor),
        stages_(stages),
        draws_(editor, stages, task.epoch, task.entropy + task.shard),
        entropy_(task.entropy) {}

  // Writes a step and all before it, and returns its node's name.
  absl::StatusOr<std::string> WriteTree(Step step, Timing timing);

  // Writes a step of a chain. `keeps_key` asks that it pass its input's keys on.
  absl::StatusOr<Written> WriteAfter(Written input, Step step, bool keeps_key,
                                     const Timing& timing);

  // Does all that WriteAfter does before it writes the step's own node.
  absl::Status Prepare(Written input, Step& step, bool keeps_key, const Timing& timing);

  std::string WriteStage(Stage stage, const std::vector<std::string>& inputs);
  Written WithKeys(Written input, bool keyed, const Timing& timing);

  // The step's seeds, or those that stand for none.
  Seeds SeedsFor(const Step& step) const;

  // As KeyedDraws::Reseed.
  void Reseed(int64_t seed) { draws_.Reseed(seed); }

 private:
  std::string WriteNode(Step step, const Timing& timing);
  std::string WriteReseeded(Step step, const Seeds& seeds, const Timing& timing);

  GraphEditor& editor_;
  StageSet& stages_;
  KeyedDraws draws_;
  const uint64_t entropy_;
};

}  // namespace feedline::tf_units
