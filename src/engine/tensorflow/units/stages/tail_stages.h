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

// Comes just before a batch. Once a record is an error, it discards the rest of that batch, as a
// fused map and batch does. Every batch then stands for the same number of records.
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

// Follows the batching stage, and runs all from the feed to there anew after each break. It keeps
// short batches only at a flush, and tells the supply of every record that is in no element.
Stage BatcherStage(BatcherSpec spec);

// ignore_errors, but for passing errors. The elements' groups come from `before` and go to `after`,
// unless that is null.
Stage IgnoreErrorsStage(std::shared_ptr<LabelQueue> before, std::shared_ptr<LabelQueue> after,
                        std::shared_ptr<UnitSupply> supply);

}  // namespace feedline::tf_units
