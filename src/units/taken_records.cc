#include "units/taken_records.h"

#include <algorithm>
#include <utility>

#include "units/wire_format.h"

namespace feedline {
namespace {

// Whoever resumes a state visits each of its laps that is not whole.
constexpr int64_t kMostUnfinishedParts = 100'000;

std::optional<TakenRecords::Part> DecodePart(const wire::TakenRecords::Part& message) {
  std::optional<OffsetSet> begun = UnpackGaps(message.begun_gaps());
  if (!begun.has_value() || !IsCount(message.end())) return std::nullopt;
  TakenRecords::Part part{.begun = *std::move(begun)};
  if (message.has_end()) part.end = message.end();
  int64_t last_end = 0;
  for (const wire::TakenRecords::OpenUnit& unit : message.open()) {
    std::optional<OffsetSet> taken = UnpackGaps(unit.taken_gaps());
    if (!taken.has_value() || !IsCount(unit.begin()) || !IsCount(unit.positions()) ||
        !IsCount(unit.records()) || unit.begin() < last_end || unit.positions() == 0)
      return std::nullopt;
    last_end = unit.begin() + unit.positions();
    if (!part.begun.ContainsAll(unit.begin(), last_end)) return std::nullopt;
    TakenRecords::OpenUnit& open =
        part.open[unit.begin()] = {.end = last_end,
                                   .taken = *std::move(taken),
                                   .taken_checksum = unit.taken_checksum(),
                                   .checksum = unit.checksum()};
    if (unit.has_records()) open.records = unit.records();
  }
  return part;
}

void EncodeOpenUnit(int64_t begin, const TakenRecords::OpenUnit& open,
                    wire::TakenRecords::OpenUnit& message) {
  message.set_begin(begin);
  message.set_positions(open.end - begin);
  PackGaps(open.taken, *message.mutable_taken_gaps());
  message.set_taken_checksum(open.taken_checksum);
  if (open.records.has_value()) message.set_records(*open.records);
  message.set_checksum(open.checksum);
}

}  // namespace

Unit TakenRecords::OpenUnit::Rest(const UnitPlace& place) const {
  Unit unit = place.ToUnit();
  unit.skip = taken;
  unit.skip_checksum = taken_checksum;
  return unit;
}

TakenRecords::TakenRecords(const UnitPlan& plan) : laps_(plan.laps), inputs_(plan.inputs.size()) {
  for (const UnitPlan::Input& input : plan.inputs)
    untouched_.push_back({.end = input.size >= 0 ? std::optional(input.size) : std::nullopt});
  if (std::ranges::all_of(untouched_, [](const Part& part) { return part.end == 0; })) laps_ = 0;
}

std::optional<TakenRecords> TakenRecords::Decode(const UnitPlan& plan,
                                                 const wire::TakenRecords& message) {
  TakenRecords taken(plan);
  std::optional<OffsetSet> whole_laps = UnpackGaps(message.whole_lap_gaps());
  const bool ends_sooner =
      IsCount(message.laps()) && (taken.laps_ < 0 || message.laps() < taken.laps_);
  const auto has_tally = [](const auto& input) { return IsCount(input.tally()); };
  if (!whole_laps.has_value() || (message.laps() != taken.laps_ && !ends_sooner) ||
      message.inputs_size() != taken.inputs() || !std::ranges::all_of(message.inputs(), has_tally))
    return std::nullopt;
  taken.laps_ = message.laps();
  taken.whole_laps_ = *std::move(whole_laps);
  taken.inputs_.assign(message.inputs().begin(), message.inputs().end());
  taken.any_delivered_ = message.any_delivered();
  for (const wire::TakenRecords::Lap& lap : message.open_laps()) {
    if (lap.parts_size() != taken.inputs() || !IsCount(lap.number())) return std::nullopt;
    Lap& parts = taken.Begin(lap.number());
    for (int input = 0; input < lap.parts_size(); ++input) {
      std::optional<Part> part = DecodePart(lap.parts(input));
      if (!part.has_value()) return std::nullopt;
      parts[input] = *std::move(part);
    }
  }
  const int64_t unfinished = taken.last_begun_lap() - taken.whole_laps_.size();
  if (unfinished > kMostUnfinishedParts / taken.inputs()) return std::nullopt;
  return taken;
}

wire::TakenRecords TakenRecords::Encode() const {
  return Encode([](const UnitPlace& /*unit*/) { return true; });
}

wire::TakenRecords TakenRecords::Encode(
    absl::FunctionRef<bool(const UnitPlace&)> keeps_open_unit) const {
  wire::TakenRecords message;
  message.set_laps(laps_);
  PackGaps(whole_laps_, *message.mutable_whole_lap_gaps());
  message.mutable_inputs()->Assign(inputs_.begin(), inputs_.end());
  message.set_any_delivered(any_delivered_);
  for (const auto& [number, parts] : open_laps_) {
    wire::TakenRecords::Lap& lap = *message.add_open_laps();
    lap.set_number(number);
    for (int64_t input = 0; input < inputs(); ++input) {
      const Part& part = parts[input];
      wire::TakenRecords::Part& added = *lap.add_parts();
      PackGaps(part.begun, *added.mutable_begun_gaps());
      if (part.end.has_value()) added.set_end(*part.end);
      for (const auto& [begin, open] : part.open) {
        if (keeps_open_unit({number, input, begin, open.end}))
          EncodeOpenUnit(begin, open, *added.add_open());
      }
    }
  }
  return message;
}

bool TakenRecords::Fits(const UnitPlace& unit) const {
  return IsCount(unit.lap) && unit.input >= 0 && unit.input < inputs() && IsCount(unit.begin) &&
         IsCount(unit.end) && unit.begin < unit.end;
}

void TakenRecords::Take(const PlacedRun& run) {
  any_delivered_ = true;
  Drop(run);
}

// A checksum cannot be taken apart, so a run counts whole or not at all.
void TakenRecords::Drop(const PlacedRun& run) {
  OpenUnit* open = Open(run.unit);
  if (open == nullptr || open->taken.ContainsAny(run.first, run.first + run.count)) return;
  inputs_[run.unit.input].set_had_record(true);
  open->taken.Insert(run.first, run.first + run.count);
  open->taken_checksum += run.checksum;
  CloseIfWhole(run.unit, *open);
}

bool TakenRecords::Finish(const UnitPlace& unit, const UnitSummary& summary) {
  if (FirstOpenLap(unit.lap) != unit.lap) return false;
  std::optional<int64_t>& end = Begin(unit.lap)[unit.input].end;
  // A source's first unit always counts, so that it does not matter who first finds it empty.
  if (!end.has_value() && summary.source_size.has_value())
    end = std::max<int64_t>(*summary.source_size, 1);
  if (end.has_value() && unit.begin >= *end) {
    CloseLapIfWhole(unit.lap);
    return false;
  }
  OpenUnit* open = Open(unit);
  if (open == nullptr || open->records.has_value()) return false;
  wire::TakenRecords::Input& input = inputs_[unit.input];
  if (summary.records > 0) input.set_had_record(true);
  if (IsCount(input.tally() + summary.tally)) input.set_tally(input.tally() + summary.tally);
  open->records = summary.records;
  open->checksum = summary.checksum;
  CloseIfWhole(unit, *open);
  return true;
}

TakenRecords::OpenUnit* TakenRecords::Open(const UnitPlace& unit) {
  if (FirstOpenLap(unit.lap) != unit.lap) return nullptr;
  Part& part = Begin(unit.lap)[unit.input];
  if (const auto found = part.open.find(unit.begin); found != part.open.end())
    return &found->second;
  if (part.begun.ContainsAny(unit.begin, unit.end)) return nullptr;
  part.begun.Insert(unit.begin, unit.end);
  return &(part.open[unit.begin] = {.end = unit.end});
}

void TakenRecords::CloseIfWhole(const UnitPlace& unit, const OpenUnit& open) {
  if (!open.records.has_value() || !open.taken.ContainsAll(0, *open.records)) return;
  Begin(unit.lap)[unit.input].open.erase(unit.begin);
  CloseLapIfWhole(unit.lap);
}

void TakenRecords::CloseLapIfWhole(int64_t lap) {
  const auto is_whole = [](const Part& part) {
    return part.open.empty() && part.end.has_value() && part.begun.ContainsAll(0, *part.end);
  };
  if (std::ranges::all_of(Begin(lap), is_whole)) EndLaps(lap, lap + 1);
}

void TakenRecords::EndLaps(int64_t first, int64_t end) {
  whole_laps_.Insert(first, end);
  open_laps_.erase(open_laps_.lower_bound(first), open_laps_.lower_bound(end));
}

void TakenRecords::EndEpoch() {
  laps_ = 0;
  whole_laps_ = {};
  open_laps_.clear();
  inputs_.assign(inputs_.size(), {});
}

void TakenRecords::EndBarrenRepeats(const UnitPlan& plan) {
  const int64_t lap = FirstOpenLap();
  for (int64_t input = 0; input < inputs() && FirstOpenLap(lap) == lap; ++input) {
    const UnitPlan::Input& planned = plan.inputs[input];
    if (planned.size != kEndlessSize || planned.pass_size <= 0 || inputs_[input].had_record() ||
        !PartOf(lap, input).begun.ContainsAll(0, planned.pass_size))
      continue;
    Begin(lap)[input].end = 0;
    CloseLapIfWhole(lap);
  }
  if (laps_ == kEndlessSize && !any_delivered_ && FirstOpenLap() > 0) EndEpoch();
}

int64_t TakenRecords::last_begun_lap() const {
  const int64_t last_open = open_laps_.empty() ? 0 : open_laps_.rbegin()->first;
  return std::max({last_open, whole_laps_.end() - 1, FirstOpenLap()});
}

const TakenRecords::Part& TakenRecords::PartOf(int64_t lap, int64_t input) const {
  const auto found = open_laps_.find(lap);
  return (found == open_laps_.end() ? untouched_ : found->second)[input];
}

bool TakenRecords::IsWhollyTaken(const UnitPlace& unit) const {
  const Part& part = PartOf(unit.lap, unit.input);
  return FirstOpenLap(unit.lap) != unit.lap || unit.begin >= part.end.value_or(INT64_MAX) ||
         (part.begun.ContainsAll(unit.begin, unit.end) && !part.open.contains(unit.begin));
}

}  // namespace feedline
