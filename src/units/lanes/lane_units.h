#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "units/taken_records.h"

namespace feedline {

// Divides the sources among a leg's lanes. Each input's positions are cut into cells of one size,
// which the lanes get in turn.
struct LaneGrid {
  // A unit belongs to the lane of the cell in which it begins.
  int64_t LaneOf(const UnitPlace& unit) const {
    return (unit.begin / positions[unit.input] + unit.lap + unit.input) % lanes;
  }

  int64_t lanes = 1;
  // The size of each input's cells.
  std::vector<int64_t> positions;
  // The leg has the laps below this.
  int64_t end_lap = 0;
};

// Lists what is left of one lane's units, in the order of their positions: its open ones, and the
// parts of its cells that no unit has begun. Its three references must outlive it.
class LaneUnits {
 public:
  LaneUnits(const UnitPlan& plan, const TakenRecords& taken, const LaneGrid& grid, int64_t lane);

  // These two leave the unit's id to the caller. The first keeps to the present lap, and the second
  // goes on to a later one if that is used up.
  std::optional<Unit> Next(int64_t input);
  std::optional<Unit> NextOfAnyInput();

  // A source of unknown size has ended in `unit`, or before it.
  void OnSourceEnded(const UnitPlace& unit);

 private:
  void BeginLap(int64_t from);
  std::optional<UnitPlace> FindUnbegun(int64_t input) const;

  const UnitPlan& plan_;
  const TakenRecords& taken_;
  const LaneGrid& grid_;
  const int64_t lane_;
  int64_t lap_ = 0;
  // For each input: no later unit begins below this.
  std::vector<int64_t> next_;
};

}  // namespace feedline
