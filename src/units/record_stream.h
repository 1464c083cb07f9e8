#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "units/mix.h"
#include "units/plan.h"
#include "units/unit_reader.h"

namespace feedline {

// Tells the tail to empty itself. If `flush` is set, it makes short batches of its remainder.
// Otherwise it gives the remainder back.
struct TailBreak {
  bool flush = false;
};

// The task has no more records. The tail gives back whatever it still holds.
struct RecordsEnd {};

// Gives a task's tail the records of one unit after another. Used by one thread at a time.
template <typename Record>
class RecordStream {
 public:
  using Step = std::variant<NamedRecord<Record>, TailBreak, RecordsEnd>;

  // Long enough that asking for a unit costs next to nothing, and short enough to redo.
  static constexpr absl::Duration kUnitTime = absl::Milliseconds(500);

  // `batch_size` is as in a plan.
  RecordStream(const UnitPlan& plan, int64_t batch_size, UnitBodies<Record>& bodies,
               UnitSupply& supply)
      : batch_size_(batch_size), bodies_(bodies), supply_(supply), inputs_(plan.inputs.size()) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      inputs_[i].plan = plan.inputs[i];
      inputs_[i].positions = inputs_[i].least_positions = plan.inputs[i].least_positions;
    }
    if (const LaneRules* lane = supply.lane()) {
      records_ = lane->records;
      for (const int64_t records : lane->breaks) breaks_.push_back(records_ + records);
    }
  }

  // After a TailBreak, call this again only when the tail has dealt with its remainder.
  Step Next() {
    while (!ended_ && !supply_.stopping()) {
      if (!breaks_.empty() && breaks_.front() == records_) {
        breaks_.pop_front();
        records_since_break_ = 0;
        return TailBreak{.flush = true};
      }
      if (empty_inputs_ == inputs_.size() || (inputs_.size() == 1 && !inputs_[0].reader)) {
        if (const std::optional<TailBreak> tail_break = AskForAnyInput()) return *tail_break;
        continue;
      }
      const int64_t index = ChooseInput();
      Input& input = inputs_[index];
      if (!input.reader.has_value()) {
        AskForInput(index);
      } else if (std::optional<NamedRecord<Record>> record = input.reader->Next()) {
        ++records_;
        ++records_since_break_;
        return *std::move(record);
      } else {
        ended_ = input.reader->failed();
        Retire(input, *input.reader);
        RetryAnEmptyInput();
      }
    }
    return RecordsEnd{};
  }

 private:
  struct Input {
    UnitPlan::Input plan;
    std::optional<UnitReader<Record>> reader;
    bool empty = false;
    absl::Time opened;
    int64_t positions = 1;
    int64_t least_positions = 1;
  };

  // The choice follows from the record's number and from which inputs are empty, and not from where
  // units end. An input with a tiny weight may be the only one left, so the tries are bounded.
  int64_t ChooseInput() {
    constexpr int64_t kDrawsInABlock = 512;
    if (inputs_.size() - empty_inputs_ > 1) {
      if (const int64_t block = records_ / kDrawsInABlock; std::exchange(block_, block) != block) {
        draws_.assign(kDrawsInABlock, 0);
        bodies_.DrawInputs(block, draws_);
      }
      for (int64_t tries = 0; tries < kDrawsInABlock; ++tries) {
        const uint64_t draw = tries == 0 ? records_ : Mix(records_, tries);
        const int64_t index = draws_[draw % kDrawsInABlock];
        if (!inputs_[index].empty) return index;
      }
    }
    return std::ranges::find(inputs_, false, &Input::empty) - inputs_.begin();
  }

  // An input that was empty can get units again when another task dies, and the other inputs may
  // never end. So the empty inputs are retried in turn, which costs at most one more wish for each
  // unit.
  void RetryAnEmptyInput() {
    if (empty_inputs_ == 0) return;
    do {
      last_retried_ = (last_retried_ + 1) % inputs_.size();
    } while (!inputs_[last_retried_].empty);
    inputs_[last_retried_].empty = false;
    --empty_inputs_;
  }

  UnitWish WishFor(const Input& input, int64_t index) const {
    const bool whole_batches = batch_size_ == kIrregularBatches
                                   ? records_since_break_ == 0
                                   : records_since_break_ % batch_size_ == 0;
    return {index, input.positions, input.least_positions, !whole_batches};
  }

  void AskForInput(int64_t index) {
    UnitAnswer answer = supply_.Ask(WishFor(inputs_[index], index));
    if (answer.kind == UnitAnswer::Kind::kUnit) {
      Begin(std::move(answer.unit));
    } else {
      inputs_[index].empty = true;
      ++empty_inputs_;
    }
  }

  std::optional<TailBreak> AskForAnyInput() {
    UnitAnswer answer = supply_.Ask(WishFor(inputs_[0], -1));
    ended_ = answer.kind == UnitAnswer::Kind::kNothing;
    if (ended_) return std::nullopt;
    if (answer.kind != UnitAnswer::Kind::kUnit) {
      records_since_break_ = 0;
      return TailBreak{.flush = answer.kind == UnitAnswer::Kind::kFlush};
    }
    for (Input& input : inputs_) input.empty = false;
    empty_inputs_ = 0;
    Begin(std::move(answer.unit));
    return std::nullopt;
  }

  void Begin(Unit unit) {
    Input& input = inputs_[unit.input];
    input.opened = supply_.Now();
    input.reader.emplace(std::move(unit), bodies_, supply_);
  }

  // Sizes the next unit from this one's pace, and from how many records a position gave.
  void Retire(Input& input, const UnitReader<Record>& reader) {
    constexpr double kFastestGrowth = 16;
    constexpr double kMostPositions = 1e9;
    const Unit& unit = reader.unit();
    if (unit.skip.empty() && !reader.was_cut_short()) {
      const auto positions = static_cast<double>(unit.end - unit.begin);
      const auto scaled = [&](double factor) {
        return static_cast<int64_t>(std::clamp(
            std::ceil(positions * std::min(factor, kFastestGrowth)), 1.0, kMostPositions));
      };
      const auto records = static_cast<double>(std::max<int64_t>(reader.records_read(), 1));
      input.positions = scaled(absl::FDivDuration(kUnitTime, supply_.Now() - input.opened));
      input.least_positions =
          std::max(input.plan.least_positions,
                   scaled(static_cast<double>(input.plan.least_records) / records));
    }
    input.reader.reset();
  }

  const int64_t batch_size_;
  UnitBodies<Record>& bodies_;
  UnitSupply& supply_;
  std::vector<Input> inputs_;
  size_t empty_inputs_ = 0;
  size_t last_retried_ = 0;
  int64_t block_ = -1;
  std::vector<int64_t> draws_;
  int64_t records_ = 0;
  int64_t records_since_break_ = 0;
  std::deque<int64_t> breaks_;
  bool ended_ = false;
};

}  // namespace feedline
