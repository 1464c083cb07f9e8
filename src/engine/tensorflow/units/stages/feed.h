#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/tensorflow/units/stages/label_queue.h"
#include "engine/tensorflow/units/stages/source_cursor.h"
#include "engine/units.h"
#include "units/record_stream.h"

namespace feedline::tf_units {

using Tally = std::atomic<int64_t>;

// Runs the bodies of a task's units, and gives their records to the tail.
//
// Its stage's inputs are the bodies, followed by the selector if there are several bodies. If the
// tail batches, the stage's iterator ends at each TailBreak, and the next iterator goes on from
// there. Only one such iterator may exist at a time.
class Feed final : private UnitBodies<Tensors> {
 public:
  struct Input {
    std::shared_ptr<SourceCursor> cursor;
    // The body is empty, so the stage's input is the source itself.
    bool bare = false;
    // Each unit is a pass for the body's stages.
    std::shared_ptr<PassClock> body_clock = std::make_shared<PassClock>();
    std::shared_ptr<Tally> tally = std::make_shared<Tally>();
  };

  struct Settings {
    // As RecordStream takes it.
    int64_t batch_size = 1;
    // How many records make a group in `labels`. At 0, records are dropped as they are fed.
    int64_t group_size = 1;
    bool ends_at_breaks = false;
    // Whether the bodies' records end with a key, and whether the stage's elements do.
    bool takes_keys = false;
    bool gives_keys = false;
  };

  enum class Stop : uint8_t { kGiveBack, kFlush, kEnd };

  // Each block of draws is a pass for the selector.
  Feed(const UnitTask& task, Settings settings, std::vector<Input> inputs,
       std::shared_ptr<PassClock> selector_clock);

  static Stage StageFor(std::shared_ptr<Feed> feed);

  // Sources outlast the stage's iterators. They run in the context of the first iterator that
  // calls Attach, and are closed when that one calls Detach.
  void Attach(tf::data::IteratorContext* context);
  void Detach();

  const std::shared_ptr<LabelQueue>& labels() const { return labels_; }
  UnitSupply& supply() const { return *supply_; }

  // Why the stage's last iterator ended.
  Stop stop() const { return stop_; }

 private:
  class Iterator;

  absl::Status NextRecord(Tensors* record, bool* ended);
  void CloseGroup(bool is_short);

  absl::Status Open(const Unit& unit) override;
  absl::StatusOr<std::optional<Made>> Next(int64_t input) override;
  void Close(int64_t input, UnitSummary& summary) override;
  void DrawInputs(int64_t block, std::span<int64_t> inputs) override;
  absl::StatusOr<int64_t> DrawInput(tf::data::IteratorBase& selector);

  const Settings settings_;
  const int64_t epoch_;
  const std::shared_ptr<UnitSupply> supply_;
  const std::vector<Input> inputs_;
  const std::shared_ptr<PassClock> selector_clock_;
  const std::shared_ptr<LabelQueue> labels_ = std::make_shared<LabelQueue>();
  RecordStream<Tensors> stream_;
  std::atomic<Stop> stop_ = Stop::kEnd;
  Group group_;
  int64_t in_group_ = 0;

  int attached_ = 0;
  std::unique_ptr<tf::data::IteratorContext> lasting_context_;
  std::vector<IteratorPointer> bodies_;
  // Those of the call that is under way.
  const StageIterator* iterator_ = nullptr;
  tf::data::IteratorContext* context_ = nullptr;
};

// Counts the elements that pass it, in the place of assert_cardinality.
Stage TallyStage(std::shared_ptr<Tally> tally);

}  // namespace feedline::tf_units
