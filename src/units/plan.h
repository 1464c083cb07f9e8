#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "feedline/dataset.h"

namespace feedline {

// The batch size of a tail whose batches cannot be foretold by counting, as with bucketing.
inline constexpr int64_t kIrregularBatches = 0;

// How a pipeline is divided among workers. An engine makes it once for an epoch, on the dispatcher.
//
// A pipeline has one input, or several if it samples among datasets. Each input has a source, whose
// elements every worker can number alike, and a body, which turns a range of them into records. The
// pipeline's tail turns records into elements. A lap is one pass over all the inputs.
struct UnitPlan {
  struct Input {
    // The number of the source's positions in a lap, or kUnknownSize or kEndlessSize.
    int64_t size = kUnknownSize;
    // If the source repeats one pass of known size, this is that size. Otherwise it is 0.
    int64_t pass_size = 0;
    // With fewer positions than this, a unit mixes its records less than the pipeline does locally.
    int64_t least_positions = 1;
    // With fewer records than this, a unit also mixes them less than the pipeline does locally.
    int64_t least_records = 0;
    // A unit whose size is a multiple of this fills whole batches.
    int64_t step = 1;
    // What the units' tallies must add up to in a lap, as assert_cardinality demands, or negative.
    int64_t tally = -1;
    // If above 0, every unit but the last has this many positions, so that the order of the records
    // does not depend on timing.
    int64_t fixed_positions = 0;
    // A position may give any number of records, as a file does.
    bool expands = false;
  };

  std::vector<Input> inputs;
  // kEndlessSize if there is no last lap.
  int64_t laps = 1;
  // If this is false, each lap ends with short or dropped batches of its own.
  bool batches_span_laps = false;
  // Workers would not get the same records, so only one may run the pipeline at a time.
  bool one_worker = false;
  // Empty if the pipeline scales. Otherwise it names the stage that cannot be divided, and says
  // how to make it scale.
  std::string bottleneck;
  // Whatever else the engine decided that all workers must agree on.
  std::string details;
  // How many records the tail makes one element of, or kIrregularBatches.
  int64_t batch_size = 1;
  // The pipeline's last batching stage makes no short batch.
  bool drops_remainder = false;
  // A digest of the seeds and sizes that decide which record has which name.
  uint64_t layout = 0;
  // Whether functions that draw random numbers also help to decide which record has which name.
  bool records_draw = false;
};

}  // namespace feedline
