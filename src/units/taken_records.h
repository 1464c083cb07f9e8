#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "feedline/wire/units.pb.h"
#include "units/offset_set.h"
#include "units/plan.h"
#include "units/unit_place.h"

namespace feedline {

// A RecordRun whose unit is named by its place.
struct PlacedRun {
  UnitPlace unit;
  int64_t first = 0;
  uint32_t count = 0;
  uint32_t checksum = 0;
};

// The records of one epoch that a trainer has taken, or that the pipeline has dropped. Its size
// grows with the number of open units, and not with the dataset.
//
// Every unit that is passed to it must fit the plan, which Fits checks.
class TakenRecords {
 public:
  // A unit that may have more records than those taken.
  struct OpenUnit {
    // The unit, with those to skip.
    Unit Rest(const UnitPlace& place) const;

    int64_t end = 0;
    OffsetSet taken;
    uint32_t taken_checksum = 0;
    // These two are known once some worker has read it through.
    std::optional<int64_t> records;
    uint32_t checksum = 0;
  };

  // One input in one lap.
  struct Part {
    // The positions of the units that are open or wholly taken.
    OffsetSet begun;
    // By their first positions.
    std::map<int64_t, OpenUnit> open;
    // No unit begins here or later.
    std::optional<int64_t> end;
  };

  explicit TakenRecords(const UnitPlan& plan);

  // Returns nullopt if the message is not one that Encode made for such a plan.
  static std::optional<TakenRecords> Decode(const UnitPlan& plan,
                                            const wire::TakenRecords& message);
  wire::TakenRecords Encode() const;
  // Encodes the records, with only the open units that `keeps_open_unit` accepts. The other open
  // units will appear to be wholly taken.
  wire::TakenRecords Encode(absl::FunctionRef<bool(const UnitPlace&)> keeps_open_unit) const;

  bool Fits(const UnitPlace& unit) const;

  // These three ignore what they have been told before.
  void Take(const PlacedRun& run);
  void Drop(const PlacedRun& run);
  // Returns whether this is news, of a unit that lies within its source.
  bool Finish(const UnitPlace& unit, const UnitSummary& summary);

  // Whatever is left of these laps counts as dropped.
  void EndLaps(int64_t first, int64_t end);
  void EndEpoch();
  // Ends an endless repeat whose first pass gave no records, as tf.data does locally.
  void EndBarrenRepeats(const UnitPlan& plan);

  // kEndlessSize if there is no last lap.
  int64_t laps() const { return laps_; }
  bool complete() const { return laps_ >= 0 && FirstOpenLap() >= laps_; }
  int64_t FirstOpenLap(int64_t from = 0) const { return whole_laps_.FirstMissing(from); }
  int64_t last_begun_lap() const;
  // For a lap that is not whole.
  const Part& PartOf(int64_t lap, int64_t input) const;
  bool IsWhollyTaken(const UnitPlace& unit) const;

  int64_t inputs() const { return std::ssize(inputs_); }
  const wire::TakenRecords::Input& input(int64_t index) const { return inputs_[index]; }
  bool any_delivered() const { return any_delivered_; }

 private:
  using Lap = std::vector<Part>;

  // Returns null for a unit that is wholly taken.
  OpenUnit* Open(const UnitPlace& unit);
  Lap& Begin(int64_t lap) { return open_laps_.try_emplace(lap, untouched_).first->second; }
  void CloseIfWhole(const UnitPlace& unit, const OpenUnit& open);
  void CloseLapIfWhole(int64_t lap);

  int64_t laps_;
  Lap untouched_;
  OffsetSet whole_laps_;
  std::map<int64_t, Lap> open_laps_;
  std::vector<wire::TakenRecords::Input> inputs_;
  bool any_delivered_ = false;
};

}  // namespace feedline
