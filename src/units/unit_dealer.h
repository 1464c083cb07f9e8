#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "feedline/stored/units.pb.h"
#include "units/supply.h"

namespace feedline {

inline int64_t DivideRoundingUp(int64_t total, int64_t parts) {
  return total / parts + (total % parts == 0 ? 0 : 1);
}

// The nearest size that a unit may have.
inline int64_t AsPositions(int64_t wanted) {
  return std::clamp<int64_t>(wanted, 1, int64_t{1} << 32U);
}

// The size near `least` that gives each sharer equally many units. Where there are few files, that
// is less than `least`.
inline int64_t EvenShare(int64_t positions, int64_t sharers, int64_t least) {
  const int64_t turns = std::max<int64_t>(positions / sharers / least, 1);
  return DivideRoundingUp(DivideRoundingUp(positions, sharers), turns);
}

// The error that assert_cardinality gives locally. `counted` is over all the laps.
absl::Status CheckTally(int64_t expected, int64_t counted, int64_t laps);

// A source of unknown size ends somewhere in a unit of this many positions.
inline constexpr int64_t kRestOfASource = int64_t{1} << 40U;

// Cuts an epoch's sources into units that have never been dealt. Its whole state is `cursor`, and
// both that and `plan` must outlive it.
class UnitDealer {
 public:
  UnitDealer(const wire::UnitPlan& plan, stored::UnitCursor& cursor);

  int64_t lap() const { return cursor_.lap(); }
  bool done() const { return is_last_lap() && lap_is_dealt(); }
  bool endless_laps() const { return cursor_.laps() < 0; }
  // From 0 to 1, if the epoch's length is known.
  std::optional<double> progress() const;
  // Whether a cursor that was restored fits the plan.
  bool IsConsistent() const;

  // Deals from the present lap, and leaves the unit's id to the caller. `sharers` is the number of
  // tasks that take units.
  std::optional<Unit> Deal(const wire::UnitReport::Wish& wish, int64_t sharers);
  // Does nothing unless the present lap has been dealt, and another follows.
  void BeginNextLap();

  // Takes the first summary of a unit that Deal made.
  void OnFinished(const Unit& unit, const wire::UnitReport::Summary& summary);

  // Locally, an endless repeat ends if its first pass is empty. Returns the size of that pass if it
  // has been dealt, and no unit of the input has yet been found to hold a record.
  std::optional<int64_t> SuspectFirstPass(int64_t input) const;
  void EndInput(int64_t input);
  void MakeThisLapTheLast() { cursor_.set_laps(lap() + 1); }

  // For an epoch whose units have all been read: the error that assert_cardinality gives locally.
  absl::Status CheckTallies() const;

 private:
  bool is_last_lap() const { return !endless_laps() && lap() + 1 >= cursor_.laps(); }
  bool is_dealt(int input) const;
  bool lap_is_dealt() const;
  void ResetInputs();
  int64_t ChooseSize(int input, const wire::UnitReport::Wish& wish, int64_t sharers) const;

  const wire::UnitPlan& plan_;
  stored::UnitCursor& cursor_;
};

}  // namespace feedline
