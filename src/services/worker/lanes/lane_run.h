#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "services/worker/production/element_source.h"
#include "services/worker/production/lane_supply.h"

namespace feedline {

// One run of a lane's pipeline, and the window of its elements that ranks may still ask for. Used
// only on its task's loop.
class LaneRun {
 public:
  struct Slot {
    // As PackMark writes it.
    RunWords mark;
    uint32_t checksum = 0;
    // The lane's end has none.
    std::optional<ElementSource::Item> item;
  };

  // `source` runs the pipeline of `supply`, from element number `first`.
  LaneRun(std::shared_ptr<LaneSupply> supply, std::shared_ptr<ElementSource> source, int64_t first)
      : supply_(std::move(supply)), source_(std::move(source)), start_(first), first_(first) {}

  ElementSource& source() const { return *source_; }
  int64_t start() const { return start_; }
  // The window has the slots from `first` to `end`.
  int64_t first() const { return first_; }
  int64_t end() const { return first_ + std::ssize(slots_); }
  const Slot& slot(int64_t index) const { return slots_[index - first_]; }
  bool ended() const { return ended_; }

  // Whether a window of `max_bytes` could take another element, were those below `passed` gone.
  bool HasRoom(int64_t passed, size_t max_bytes) const;

  // Drops the elements below `passed`.
  void Trim(int64_t passed);

  // Moves what the pipeline has made into the window. The run is over after an error.
  absl::Status Fill(size_t max_bytes);

 private:
  void Add(const Mark& mark, std::optional<ElementSource::Item> item);
  size_t BytesFrom(int64_t index) const;

  const std::shared_ptr<LaneSupply> supply_;
  const std::shared_ptr<ElementSource> source_;
  const int64_t start_;
  int64_t first_;
  std::deque<Slot> slots_;
  // For each slot, the bytes of all the run's elements before it.
  std::deque<size_t> bytes_before_;
  size_t bytes_ = 0;
  bool ended_ = false;
};

}  // namespace feedline
