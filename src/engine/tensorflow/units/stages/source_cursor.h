#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "engine/tensorflow/units/stages/stage.h"
#include "engine/tensorflow/units/stages/turns.h"
#include "feedline/dataset.h"
#include "units/supply.h"

namespace feedline::tf_units {

// Reads ranges of one source's positions. It keeps its place between units, and goes back by
// beginning the pass again. An error occupies a position, just as an element does. Used by one
// thread at a time.
class SourceCursor {
 public:
  struct Layout {
    // As in Cut::Input.
    int64_t passes = 1;
    int64_t pass_size = kUnknownSize;
    // The source has random access, and is the same in every pass.
    bool seeks = false;
    // Whether the source only rearranges the graph's constants. Every worker then sees the same
    // source, so an element's position can serve as its checksum. This is true of any source that
    // seeks.
    bool is_constant = false;
    // What the clock shows in the epoch's first pass.
    uint64_t first_pass = 0;
    // If set, each element gets a key that follows from this and from its position.
    std::optional<uint64_t> key_salt;
  };

  SourceCursor(Layout layout, std::shared_ptr<PassClock> clock, std::shared_ptr<UnitSupply> supply)
      : layout_(layout), clock_(std::move(clock)), supply_(std::move(supply)) {}

  // The source runs in this context, until Detach.
  void Attach(const tf::data::IteratorContext::Params& params) {
    context_ = std::make_unique<tf::data::IteratorContext>(params);
  }
  void Detach();

  // These two together begin a unit. They are separate, because only a body's first stage knows the
  // source.
  void Assign(const Unit& unit);
  absl::Status Seek(const tf::data::DatasetBase& source);

  // Ends where the unit does, or after a failure.
  absl::Status Next(Tensors* element, bool* ended);

  // Of what Next gave last.
  uint32_t last_checksum() const { return last_checksum_; }

  // The error that has cut the unit short, if any. A body may hide it. Any thread may call this.
  absl::Status failure() const { return failed_ ? failure_ : absl::OkStatus(); }

  void Describe(UnitSummary& summary) const;

 private:
  absl::Status Fetch(Tensors* element, bool* ended);
  absl::Status Read(Tensors* element, bool* ended);
  absl::Status Fail(absl::Status error);
  void EndPass();
  std::optional<uint32_t> ChecksumSoFar() const;

  const Layout layout_;
  const std::shared_ptr<PassClock> clock_;
  const std::shared_ptr<UnitSupply> supply_;
  std::unique_ptr<tf::data::IteratorContext> context_;
  const tf::data::DatasetBase* source_ = nullptr;

  int64_t unit_lap_ = 0;
  int64_t begin_ = 0;
  int64_t end_ = 0;
  std::optional<uint32_t> checksum_before_;
  absl::Status failure_;
  std::atomic<bool> failed_ = false;

  // Negative if the place is lost.
  int64_t lap_ = -1;
  int64_t pass_ = 0;
  int64_t pass_begin_ = 0;
  int64_t position_ = 0;
  bool exhausted_ = false;
  uint32_t checksum_ = 0;
  uint32_t last_checksum_ = 0;
  // Null between passes.
  IteratorPointer iterator_;
};

// A body's first stage. Its input is the source, of which it gives what the cursor was assigned.
Stage UnitStage(std::shared_ptr<SourceCursor> cursor, bool keyed);

}  // namespace feedline::tf_units
