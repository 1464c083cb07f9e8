#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "simulation/streams/paced_source.h"
#include "simulation/units/delivery_audit.h"
#include "simulation/units/polled_supply.h"
#include "units/record_stream.h"

namespace feedline::simulation {

// A model engine's bodies and tail, around the real RecordStream. During a storm both meet passing
// errors. Create it with std::make_shared.
class ModelUnitPipeline final : public PacedSource, UnitBodies<int64_t> {
 public:
  // `on_ended` runs just before the queue closes.
  ModelUnitPipeline(World& world, const Options& options, const ModelDataset& dataset,
                    int64_t shard, DeliveryAudit& audit, std::shared_ptr<UnitReporter> reporter,
                    std::function<void()> on_ended)
      : PacedSource(world, options),
        dataset_(dataset),
        shard_(shard),
        audit_(audit),
        reporter_(std::move(reporter)),
        on_ended_(std::move(on_ended)) {}

  // Call it when the reporter may have an answer, or has been stopped.
  void Resume() {
    if (supply_.wished() && supply_.Poll()) Demand();
  }

 private:
  using Stream = RecordStream<int64_t>;

  struct Batch {
    std::string text;
    Label label;
    int64_t size = 0;
    bool is_error = false;
  };

  struct Cursor {
    Unit unit;
    ModelRecord next;
  };

  void MakeNext() override {
    try {
      while (ready_.empty() && !ended_ && supply_.Poll()) Feed(records_.Next());
    } catch (const PolledSupply::Unanswered&) {
      // Data without end may also be without records, and must still take time.
      if (dataset_.may_be_endless()) supply_.Rest(absl::Milliseconds(100));
    }
    PauseUntil(world_.now() + supply_.TakeRest());
    if (!ready_.empty()) {
      Batch batch = std::move(ready_.front());
      ready_.pop_front();
      reporter_->OnMade(batch.label);
      Give(std::move(batch.text), batch.is_error, std::move(batch.label));
    } else if (ended_) {
      on_ended_();
      queue().Close(absl::OutOfRangeError(""));
    }
  }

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
    if (world_.storm && !ends_) audit_.Require(next);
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

  int64_t ChooseInput() override {
    if (!supply_.wished()) drawn_ = world_.Below(static_cast<int>(cursors_.size()));
    return drawn_;
  }

  const ModelDataset& dataset_;
  const int64_t shard_;
  DeliveryAudit& audit_;
  const std::shared_ptr<UnitReporter> reporter_;
  const std::function<void()> on_ended_;
  const bool flaky_ = world_.OneIn(3);
  const bool ends_ = dataset_.ends();
  PolledSupply supply_{reporter_};
  Stream records_{dataset_.plan(),
                  dataset_.keys > 1 ? Stream::kIrregularBatches : dataset_.batch_size, *this,
                  supply_};
  std::vector<Cursor> cursors_ = std::vector<Cursor>(dataset_.inputs.size());
  int64_t drawn_ = 0;
  // By key. The stream alone must keep laps apart.
  std::map<int64_t, Batch> tail_;
  std::deque<Batch> ready_;
  bool ended_ = false;
};

}  // namespace feedline::simulation
