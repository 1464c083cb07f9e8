#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "units/label.h"
#include "units/offset_set.h"
#include "units/plan.h"

namespace feedline {

// A range of positions in one input's source. It may reach past the end of a source whose size is
// unknown.
struct Unit {
  int64_t id = 0;
  int64_t lap = 0;
  int64_t input = 0;
  int64_t begin = 0;
  int64_t end = 0;
  // The records that are accounted for already, and the sum of their checksums.
  OffsetSet skip;
  uint32_t skip_checksum = 0;
  // How often its records have met a passing error.
  int64_t failures = 0;
  // The checksum of all the unit's records. If it is set, it is checked in place of
  // `skip_checksum`, so the whole unit is read before it gives any record.
  std::optional<uint32_t> checksum;
};

// What a task knows of a unit once it has read all its records.
struct UnitSummary {
  int64_t unit = 0;
  // These two include the skipped records.
  int64_t records = 0;
  uint32_t checksum = 0;
  // How many elements passed the stage that UnitPlan::Input::tally checks.
  int64_t tally = 0;
  // Set if the source ended before the unit did: its size.
  std::optional<int64_t> source_size;
  // Checksums of all that the source gave before the unit's two ends, if it has to be read through.
  std::optional<uint32_t> source_before;
  std::optional<uint32_t> source_after;
};

struct UnitWish {
  // Negative if the task has found every input empty, and will take a unit of any.
  int64_t input = -1;
  // The positions that would last about as long as a unit should, and the fewest that mix well.
  int64_t positions = 1;
  int64_t least_positions = 1;
  // The tail holds records that do not fill a batch.
  bool holds_remainder = false;
};

struct UnitAnswer {
  enum class Kind : uint8_t {
    kUnit,
    // The input has nothing at present. For a wish that names none, the task should end.
    kNothing,
    // The task must empty its tail, and then ask again. With kGiveBack, it gives its remainder
    // back. With kFlush, it makes the same short batches of it that the pipeline makes locally.
    kGiveBack,
    kFlush,
  };

  Kind kind = Kind::kNothing;
  Unit unit;
};

// What a pipeline must do to run a lane. A lane must give the same elements, whichever of them it
// is begun from.
struct LaneRules {
  // How many records the lane has given before.
  int64_t records = 0;
  // The tail makes a short batch after each of these numbers of further records. They rise.
  std::vector<int64_t> breaks;
  // The tail may not shuffle its batches.
  bool keeps_order = false;
  // As in UnitTask.
  uint64_t salt = 0;
};

// Gives a pipeline its units. It is either a task's connection to its epoch's ledger, or one lane.
// Thread-safe. Only Ask and Rest block.
class UnitSupply {
 public:
  virtual ~UnitSupply() = default;

  // Null unless the pipeline runs a lane.
  virtual const LaneRules* lane() const { return nullptr; }

  // For a task that has made its own plan. It comes before the first wish.
  virtual void Announce(const UnitPlan& /*plan*/) {}

  // The answer takes account of all earlier calls. It is kNothing once the task is stopping.
  virtual UnitAnswer Ask(const UnitWish& wish) = 0;

  virtual void Finish(const UnitSummary& summary) = 0;

  // These records will be in no element of this task, and must be dealt again. `cause` is the
  // passing error that they met, or OK for a remainder.
  virtual void GiveBack(const Label& records, const absl::Status& cause) = 0;

  // A unit has met a passing error, and this task will read it again.
  virtual void NoteRetry(const absl::Status& cause) = 0;

  // The pipeline drops these records, as it would locally.
  virtual void Drop(const Label& records) = 0;

  // Reports that a unit's skipped records differ from those that were delivered. Returns whether to
  // go on regardless.
  virtual bool ReportMismatch(int64_t unit) = 0;

  // Ends the epoch with an error for all its readers.
  virtual void Fail(const absl::Status& error) = 0;

  // Whether the task should take no more records, since it is draining or has been cancelled.
  virtual bool stopping() const = 0;

  // Returns early if the task begins to stop.
  virtual void Rest(absl::Duration time) = 0;
  virtual absl::Time Now() const = 0;
};

}  // namespace feedline
