#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "units/retries.h"
#include "units/supply.h"

namespace feedline {

// Runs the sources and bodies of a task's inputs. An engine implements it for its own `Record`.
// Each input has at most one open unit. Used by one thread at a time.
template <typename Record>
class UnitBodies {
 public:
  struct Made {
    Record record;
    uint32_t checksum = 0;
  };

  virtual ~UnitBodies() = default;

  // Takes the place of the input's last unit. Any run of a unit must give the same records, in the
  // same order, on any worker.
  virtual absl::Status Open(const Unit& unit) = 0;

  // Returns nullopt at the unit's end. After a passing error the unit is opened again. Any other
  // error takes the place of one record.
  virtual absl::StatusOr<std::optional<Made>> Next(int64_t input) = 0;

  // Ends a unit that has been read through, and fills in the tally and what is known of the source.
  virtual void Close(int64_t input, UnitSummary& summary) = 0;

  // Fills `inputs` with random choices of the input that a record should come from. In a lane, they
  // must follow from `block` alone. Only an engine whose plans have several inputs needs this.
  virtual void DrawInputs(int64_t /*block*/, std::span<int64_t> /*inputs*/) {}
};

// A record, or the error in its place, and its name.
template <typename Record>
struct NamedRecord {
  absl::StatusOr<Record> record;
  RecordRun name;
};

// Reads those records of one unit that have not been delivered yet. Before it gives any, it checks
// that the records which it skips are the ones that were delivered.
template <typename Record>
class UnitReader {
 public:
  UnitReader(Unit unit, UnitBodies<Record>& bodies, UnitSupply& supply)
      : unit_(std::move(unit)), bodies_(bodies), supply_(supply) {}

  const Unit& unit() const { return unit_; }
  int64_t records_read() const { return offset_; }
  // The source ended before the unit did.
  bool was_cut_short() const { return was_cut_short_; }
  // The epoch has failed, and the supply knows why.
  bool failed() const { return failed_; }

  // Returns nullopt at the unit's end, when the task is stopping, and after a failure.
  std::optional<NamedRecord<Record>> Next() {
    while (!failed_ && !supply_.stopping()) {
      if (verified_ && !held_.empty()) {
        NamedRecord<Record> next = std::move(held_.front());
        held_.pop_front();
        return next;
      }
      if (ended_) break;
      std::optional<NamedRecord<Record>> wanted = ReadOne();
      if (wanted.has_value() && verified_) return wanted;
      if (wanted.has_value()) held_.push_back(*std::move(wanted));
      const bool has_skipped_all = !unit_.checksum.has_value() && offset_ >= unit_.skip.end();
      if (!verified_ && open_ && (ended_ || has_skipped_all)) Verify();
      if (ended_ && !failed_) Close();
    }
    return std::nullopt;
  }

 private:
  // Returns nothing for a record that is skipped, and for an attempt that failed.
  std::optional<NamedRecord<Record>> ReadOne() {
    if (!open_) {
      supply_.Rest(PauseAfterFailures(unit_.failures + failures_));
      const absl::Status opened = bodies_.Open(unit_);
      open_ = opened.ok();
      if (!open_) StartOver(opened);
      return std::nullopt;
    }
    auto made = bodies_.Next(unit_.input);
    if (IsPassing(made.status())) {
      StartOver(made.status());
      return std::nullopt;
    }
    std::optional<typename UnitBodies<Record>::Made> none;
    auto& record = made.ok() ? *made : none;
    ended_ = made.ok() && !record.has_value();
    if (ended_) return std::nullopt;

    const RecordRun name{.unit = unit_.id,
                         .first = offset_++,
                         .count = 1,
                         .checksum = record.has_value()
                                         ? record->checksum
                                         : static_cast<uint32_t>(made.status().code())};
    checksum_ += name.checksum;
    if (!verified_ && unit_.skip.ContainsAll(name.first, name.end())) {
      skipped_checksum_ += name.checksum;
      return std::nullopt;
    }
    if (verified_) failures_ = 0;
    if (!record.has_value()) return NamedRecord<Record>{made.status(), name};
    return NamedRecord<Record>{std::move(record->record), name};
  }

  void Verify() {
    verified_ = true;
    const bool same = unit_.checksum.has_value() ? checksum_ == *unit_.checksum
                                                 : skipped_checksum_ == unit_.skip_checksum;
    if (offset_ < unit_.skip.end() || !same) failed_ = !supply_.ReportMismatch(unit_.id);
  }

  bool has_nothing_to_verify() const { return unit_.skip.empty() && !unit_.checksum.has_value(); }

  // Reads the unit again, and skips what this run has given too.
  void StartOver(const absl::Status& error) {
    if (supply_.stopping()) return;
    const absl::Status verdict = IsPassing(error) ? JudgeFailures(error, ++failures_) : error;
    failed_ = !verdict.ok();
    if (failed_) {
      supply_.Fail(verdict);
    } else {
      supply_.NoteRetry(error);
    }
    if (verified_ && offset_ > 0) {
      unit_.skip.Insert(0, offset_);
      unit_.skip_checksum = checksum_;
    }
    held_.clear();
    open_ = false;
    verified_ = has_nothing_to_verify();
    offset_ = 0;
    checksum_ = skipped_checksum_ = 0;
  }

  void Close() {
    UnitSummary summary{.unit = unit_.id, .records = offset_, .checksum = checksum_};
    bodies_.Close(unit_.input, summary);
    was_cut_short_ = summary.source_size.has_value();
    supply_.Finish(summary);
  }

  Unit unit_;
  UnitBodies<Record>& bodies_;
  UnitSupply& supply_;
  bool open_ = false;
  bool ended_ = false;
  bool was_cut_short_ = false;
  bool failed_ = false;
  bool verified_ = has_nothing_to_verify();
  // Since the last record that was given.
  int64_t failures_ = 0;
  int64_t offset_ = 0;
  uint32_t checksum_ = 0;
  uint32_t skipped_checksum_ = 0;
  // The wanted records that lie between skipped ones, which wait here until the check is done. They
  // are few, since a worker held them all at once before it died.
  std::deque<NamedRecord<Record>> held_;
};

}  // namespace feedline
