#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "units/taken_records.h"
#include "units/wire_format.h"

namespace feedline {

// Builds the state of a reader that has an epoch to itself, and reads it first come. It learns
// which records were taken from the labels, and from the news about units, that the reader's links
// receive.
//
// Such news can be lost when a worker dies. A finished unit then stays open in the state, and is
// read once more after resuming, although no record of it is left to deliver.
class RecordBook {
 public:
  explicit RecordBook(TakenRecords taken) : taken_(std::move(taken)) {}

  // Returns the records that have been taken. It returns null once the trainer may have taken an
  // element that no label accounts for.
  const TakenRecords* taken() const { return spoiled_ ? nullptr : &taken_; }
  void Spoil() { spoiled_ = true; }

  void Hear(const wire::UnitNews& news) {
    ForgetWholeUnits();
    for (const wire::Unit& unit : news.begun()) {
      const UnitPlace place = UnitPlace::Of(FromWire(unit));
      if (taken_.Fits(place)) places_[unit.id()] = place;
    }
    for (const wire::UnitReport::Summary& summary : news.finished()) {
      const auto place = places_.find(summary.unit());
      if (place != places_.end() && IsCount(summary.records()) && IsCount(summary.tally()) &&
          IsCount(summary.source_size()))
        taken_.Finish(place->second, FromWire(summary));
    }
    for (const RecordRun& run : UnpackRuns(news.dropped())) {
      const auto place = places_.find(run.unit);
      if (place != places_.end() && IsCount(run.first))
        taken_.Drop({place->second, run.first, run.count, run.checksum});
    }
  }

  void Take(const Label& records) {
    for (const RecordRun& run : records) {
      const auto place = places_.find(run.unit);
      spoiled_ = spoiled_ || place == places_.end() || !IsCount(run.first);
      if (!spoiled_) taken_.Take({place->second, run.first, run.count, run.checksum});
    }
  }

 private:
  void ForgetWholeUnits() {
    constexpr size_t kFewUnits = 256;
    if (places_.size() < std::max(2 * places_kept_, kFewUnits)) return;
    absl::erase_if(places_,
                   [this](const auto& entry) { return taken_.IsWhollyTaken(entry.second); });
    places_kept_ = places_.size();
  }

  TakenRecords taken_;
  // By the unit's id.
  absl::flat_hash_map<int64_t, UnitPlace> places_;
  size_t places_kept_ = 0;
  bool spoiled_ = false;
};

}  // namespace feedline
