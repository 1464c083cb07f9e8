#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "simulation/units/model_dataset.h"
#include "simulation/units/sleepless_supply.h"
#include "units/record_stream.h"

namespace feedline::simulation {

// A model engine's bodies and tail, around the real RecordStream. During a storm both may meet
// passing errors.
class ModelEngine final : UnitBodies<int64_t> {
 public:
  struct Batch {
    // The numbers of its records.
    std::string text;
    Label label;
    int64_t size = 0;
    bool is_error = false;
  };

  ModelEngine(World& world, const ModelDataset& dataset, int64_t shard, SleeplessSupply& supply)
      : world_(world), dataset_(dataset), shard_(shard), supply_(supply) {}

  bool has_batch() const { return !ready_.empty(); }
  bool ended() const { return ended_; }

  // Gives the tail one more record, or a break.
  void Step() { Feed(records_.Next()); }

  Batch TakeBatch() {
    Batch batch = std::move(ready_.front());
    ready_.pop_front();
    return batch;
  }

  std::function<void(const ModelRecord&)> on_read;

 private:
  using Stream = RecordStream<int64_t>;

  struct Cursor {
    Unit unit;
    ModelRecord next;
  };

  void Feed(const Stream::Step& step) {
    if (const auto* named = std::get_if<NamedRecord<int64_t>>(&step)) {
      Add(*named);
      return;
    }
    const auto* tail_break = std::get_if<TailBreak>(&step);
    ended_ = tail_break == nullptr;
    for (auto& [key, batch] : std::exchange(tail_, {})) {
      if (ended_ || !tail_break->flush) {
        supply_.GiveBack(batch.label, absl::OkStatus());
      } else if (dataset_.drops_remainder) {
        supply_.Drop(batch.label);
      } else {
        Emit(std::move(batch));
      }
    }
  }

  void Add(const NamedRecord<int64_t>& named) {
    if (!named.record.ok()) {
      Emit({std::string(named.record.status().message()), {named.name}, 1, /*is_error=*/true});
      return;
    }
    const int64_t key = dataset_.BucketOf(ModelRecord::Of(*named.record)).key;
    Batch& batch = tail_[key];
    absl::StrAppend(&batch.text, batch.size > 0 ? " " : "", *named.record);
    Append(batch.label, named.name);
    if (++batch.size == dataset_.batch_size) Emit(std::move(tail_.extract(key).mapped()));
  }

  void Emit(Batch batch) {
    if (MeetsPassingError()) {
      supply_.GiveBack(batch.label, absl::UnavailableError("A map after the batching failed."));
    } else {
      ready_.push_back(std::move(batch));
    }
  }

  // The clock stands still while a reader rests, so a long rest must end the trouble by itself.
  bool MeetsPassingError() {
    return flaky_ && world_.storm && supply_.rest() < absl::Seconds(1) && world_.OneIn(15);
  }

  absl::Status Open(const Unit& unit) override {
    if (MeetsPassingError()) return absl::UnavailableError("A file cannot be opened.");
    cursors_[unit.input] = {unit, {shard_, unit.input, unit.lap, unit.begin}};
    return absl::OkStatus();
  }

  // One past the last of the unit's positions that the source has.
  int64_t EndOf(const Unit& unit) const {
    const ModelDataset::Input& input = dataset_.inputs[unit.input];
    if (!input.endless) return std::min(unit.end, input.size);
    return dataset_.IsBarren(unit.input) ? 0 : unit.end;
  }

  absl::StatusOr<std::optional<Made>> Next(int64_t input) override {
    if (MeetsPassingError()) return absl::AbortedError("A file cannot be read.");
    auto& [unit, next] = cursors_[input];
    const int64_t end = EndOf(unit);
    for (; next.position < end && next.part == dataset_.PartsAt(input, next.position);
         ++next.position)
      next.part = 0;
    if (next.position >= end) return std::nullopt;
    if (on_read) on_read(next);
    const int64_t number = next.number();
    ++next.part;
    const uint32_t checksum = dataset_.Hash(number);
    if (dataset_.batch_size == 1 && checksum % 20 == 0)
      return absl::InvalidArgumentError(absl::StrCat(number));
    return Made{number, checksum};
  }

  void Close(int64_t input, UnitSummary& summary) override {
    const Unit& unit = cursors_[input].unit;
    if (dataset_.inputs[input].endless) return;
    const int64_t end = EndOf(unit);
    const int64_t begin = std::min(unit.begin, end);
    summary.tally = end - begin;
    if (end < unit.end) summary.source_size = end;
    summary.source_before = dataset_.Hash(begin);
    summary.source_after = dataset_.Hash(end);
  }

  void DrawInputs(int64_t block, std::span<int64_t> inputs) override {
    uint64_t draw =
        supply_.lane() != nullptr ? Mix(supply_.lane()->salt, block) : world_.Below(1 << 30);
    for (int64_t& input : inputs)
      input = static_cast<int64_t>((draw = Mix(draw)) % cursors_.size());
  }

  World& world_;
  const ModelDataset& dataset_;
  const int64_t shard_;
  SleeplessSupply& supply_;
  const bool flaky_ = world_.OneIn(3);
  Stream records_{dataset_.plan(), dataset_.plan().batch_size, *this, supply_};
  std::vector<Cursor> cursors_ = std::vector<Cursor>(dataset_.inputs.size());
  // By key. The stream alone must keep laps apart.
  std::map<int64_t, Batch> tail_;
  std::deque<Batch> ready_;
  bool ended_ = false;
};

}  // namespace feedline::simulation
