#include "units/lanes/lane_units.h"

#include <algorithm>

#include "units/wire_format.h"

namespace feedline {

LaneUnits::LaneUnits(const UnitPlan& plan, const TakenRecords& taken, const LaneGrid& grid,
                     int64_t lane)
    : plan_(plan), taken_(taken), grid_(grid), lane_(lane) {
  BeginLap(0);
}

void LaneUnits::BeginLap(int64_t from) {
  lap_ = taken_.FirstOpenLap(from);
  next_.assign(plan_.inputs.size(), 0);
}

std::optional<Unit> LaneUnits::Next(int64_t input) {
  if (lap_ >= grid_.end_lap) return std::nullopt;
  const std::optional<UnitPlace> unbegun = FindUnbegun(input);
  const auto& open_units = taken_.PartOf(lap_, input).open;
  for (auto open = open_units.lower_bound(next_[input]); open != open_units.end(); ++open) {
    const UnitPlace place{lap_, input, open->first, open->second.end};
    if (unbegun.has_value() && unbegun->begin < place.begin) break;
    if (grid_.LaneOf(place) != lane_) continue;
    next_[input] = place.end;
    return open->second.Rest(place);
  }
  if (!unbegun.has_value()) return std::nullopt;
  next_[input] = unbegun->end;
  return unbegun->ToUnit();
}

std::optional<UnitPlace> LaneUnits::FindUnbegun(int64_t input) const {
  const TakenRecords::Part& part = taken_.PartOf(lap_, input);
  const int64_t cell = grid_.positions[input];
  for (int64_t begin = part.begun.FirstMissing(next_[input]);
       IsCount(begin) && begin < part.end.value_or(INT64_MAX);) {
    const int64_t owner = grid_.LaneOf({lap_, input, begin});
    const int64_t cells_ahead = (lane_ - owner + grid_.lanes) % grid_.lanes;
    if (cells_ahead > 0) {
      begin = part.begun.FirstMissing((begin / cell + cells_ahead) * cell);
      continue;
    }
    // Only a size that was planned may cut a unit short, since runs find others at different times.
    const int64_t size = plan_.inputs[input].size;
    const int64_t end = std::min(
        {(begin / cell + 1) * cell, part.begun.NextRange(begin), size > begin ? size : INT64_MAX});
    return UnitPlace{lap_, input, begin, end};
  }
  return std::nullopt;
}

std::optional<Unit> LaneUnits::NextOfAnyInput() {
  for (; lap_ < grid_.end_lap && !taken_.complete(); BeginLap(lap_ + 1)) {
    for (int64_t input = 0; input < std::ssize(next_); ++input) {
      if (std::optional<Unit> unit = Next(input)) return unit;
    }
  }
  return std::nullopt;
}

void LaneUnits::OnSourceEnded(const UnitPlace& unit) {
  if (unit.lap == lap_) next_[unit.input] = INT64_MAX;
}

}  // namespace feedline
