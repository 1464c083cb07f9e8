#pragma once

#include <cstdint>
#include <optional>

#include "engine/tensorflow/units/stages/stage.h"
#include "engine/tensorflow/units/stages/turns.h"

// The stages that make a pipeline's randomness the same on every worker.
namespace feedline::tf_units {

struct ShuffleSpec {
  int64_t buffer_size = 1;
  int64_t seed = 0;
  int64_t seed2 = 0;
  // Set if each iterator has an order of its own.
  std::optional<Turns> turns;
  // This is the shuffle numbered `use` of `uses` that take turns at one generator of seeds.
  int64_t use = 0;
  int64_t uses = 1;
};

// Gives the order that tf.data's shuffle gives with the same seeds in the same turn.
Stage ShuffleStage(ShuffleSpec spec);

// Its input's elements are seeds. In every turn but the first, it gives others in their place.
Stage ReseedStage(Turns turns);

// A key is an element's last component, from which all of its draws are derived.

// Appends a key that follows from the element's index, the node's key and the turn. Without
// `turns`, as in a function, each iterator of the dataset is a turn.
Stage AddKeysStage(std::optional<Turns> turns);
Stage DropKeysStage();

// After a batch: keeps the first row's key.
Stage FirstKeyStage();

// Before an unbatch: gives each row a key.
Stage SpreadKeysStage();

}  // namespace feedline::tf_units
