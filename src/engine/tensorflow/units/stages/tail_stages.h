#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>

#include "engine/tensorflow/units/stages/feed.h"

// The stages that keep track of which records the tail's elements hold.
namespace feedline::tf_units {

// The records that wait in the buckets of a group_by_window. Used by the thread that runs that.
struct Bucketed {
  // By the serial number that each carries as its last component.
  std::map<int64_t, Group> records;
  int64_t next_serial = 0;
  bool input_ended = false;
};

// Returns a stage that comes just before a batch. If a record is an error, it discards the rest of
// that batch, as a fused map and batch does. So every batch or error stands for the same number of
// records.
Stage WholeBatchesStage(int64_t batch_size);

// Comes just before a group_by_window, and gives each record its serial number.
Stage SerialsStage(std::shared_ptr<LabelQueue> labels, std::shared_ptr<Bucketed> bucketed);

struct BatcherSpec {
  std::shared_ptr<Feed> feed;
  // Null unless the batches come from a group_by_window.
  std::shared_ptr<Bucketed> bucketed;
  // Gets the group of each element.
  std::shared_ptr<LabelQueue> labels;
  bool gives_keys = false;
  // How many batches to shuffle, and how.
  int64_t shuffle_size = 1;
  uint64_t shuffle_seed = 0;
};

// Returns the stage that follows the batching stage. After each TailBreak, it restarts all the
// stages from the feed up to itself. It keeps short batches only when the break is a flush, and it
// tells the supply about every record that ends up in no element.
Stage BatcherStage(BatcherSpec spec);

// Returns a stage like ignore_errors, except that it does not ignore passing errors. The elements'
// groups come from `before`, and go to `after` unless that is null.
Stage IgnoreErrorsStage(std::shared_ptr<LabelQueue> before, std::shared_ptr<LabelQueue> after,
                        std::shared_ptr<UnitSupply> supply);

}  // namespace feedline::tf_units
