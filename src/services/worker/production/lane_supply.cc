#include "services/worker/production/lane_supply.h"

#include <algorithm>
#include <utility>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "units/reading.h"
#include "units/retries.h"
#include "units/unit_dealer.h"

namespace feedline {

absl::StatusOr<std::shared_ptr<LaneSupply>> LaneSupply::Create(const UnitPlan& plan,
                                                               const wire::LaneStart& start,
                                                               int64_t lane, int64_t failures,
                                                               const Clock& clock) {
  const bool closing = !start.pieces().empty();
  std::optional<TakenRecords> taken =
      closing ? TakenRecords(plan) : TakenRecords::Decode(plan, start.taken());
  const auto is_size = [](int64_t positions) { return positions == AsPositions(positions); };
  const bool has_grid = lane < start.lanes() && start.lanes() <= kMostLanes &&
                        start.positions_size() == std::ssize(plan.inputs) &&
                        std::ranges::all_of(start.positions(), is_size);
  const auto fits = [&](const wire::Unit& piece) {
    return taken->Fits(UnitPlace::Of(FromWire(piece)));
  };
  if (!taken.has_value() || (closing ? start.end_lap() != 0 : !has_grid) ||
      !IsCount(start.index()) || !IsCount(start.records()) ||
      !std::ranges::all_of(start.breaks(), IsCount) || !std::ranges::all_of(start.pieces(), fits)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The start of lane ", lane, " does not fit the epoch. Run the same release everywhere."));
  }
  return std::make_shared<LaneSupply>(plan, start, *std::move(taken), lane, failures, clock);
}

LaneSupply::LaneSupply(UnitPlan plan, const wire::LaneStart& start, TakenRecords taken,
                       int64_t lane, int64_t failures, const Clock& clock)
    : plan_(std::move(plan)),
      taken_(std::move(taken)),
      grid_{start.lanes(), {start.positions().begin(), start.positions().end()}, start.end_lap()},
      rules_{.records = start.records(),
             .breaks = {start.breaks().begin(), start.breaks().end()},
             .keeps_order = !start.pieces().empty(),
             .salt = start.salt()},
      clock_(clock),
      units_(plan_, taken_, grid_, lane),
      failures_(failures),
      empty_units_(plan_.inputs.size()) {
  for (const wire::Unit& piece : start.pieces()) pieces_.push_back(FromWire(piece));
}

UnitAnswer LaneSupply::Ask(const UnitWish& wish) {
  MutexLock lock(mutex_);
  quit_ = !rules_.keeps_order && std::ranges::max(empty_units_) >= kMostEmptyUnits;
  if (quit_) stopping_ = true;
  if (stopping()) return {};
  std::optional<Unit> unit = NextUnit(wish.input);
  if (!unit.has_value()) {
    // Otherwise the remainder goes to the closing leg, where it is read again.
    const bool flushes = rules_.keeps_order || plan_.one_worker;
    return {flushes && wish.input < 0 && wish.holds_remainder ? UnitAnswer::Kind::kFlush
                                                              : UnitAnswer::Kind::kNothing};
  }
  unit->id = ++last_id_;
  unit->failures = std::exchange(failures_, 0);
  dealt_[unit->id] = {UnitPlace::Of(*unit), unit->skip.size()};
  return {UnitAnswer::Kind::kUnit, *std::move(unit)};
}

std::optional<Unit> LaneSupply::NextUnit(int64_t input) {
  if (input >= 0) return units_.Next(input);
  if (pieces_.empty()) return units_.NextOfAnyInput();
  Unit piece = std::move(pieces_.front());
  pieces_.pop_front();
  return piece;
}

void LaneSupply::Finish(const UnitSummary& summary) {
  MutexLock lock(mutex_);
  Dealt& dealt = dealt_.at(summary.unit);
  dealt.summary = summary;
  const UnitPlace& unit = dealt.place;
  if (summary.source_size.has_value()) units_.OnSourceEnded(unit);
  // Another run may know the source's size, and never read such a unit.
  if (unit.begin >= std::max<int64_t>(summary.source_size.value_or(INT64_MAX), 1)) return;
  empty_units_[unit.input] = summary.records > 0 ? 0 : empty_units_[unit.input] + 1;
}

void LaneSupply::GiveBack(const Label& /*records*/, const absl::Status& cause) {
  if (cause.ok()) return;
  NoteRetry(cause);
  Fail(cause);
}

void LaneSupply::NoteRetry(const absl::Status& cause) {
  ABSL_LOG_EVERY_N_SEC(WARNING, 1) << "A pipeline failed, and will try again: " << cause;
}

void LaneSupply::Drop(const Label& records) {
  MutexLock lock(mutex_);
  Append(dropped_, records);
}

bool LaneSupply::ReportMismatch(int64_t unit) {
  MutexLock lock(mutex_);
  const UnitPlace place = dealt_.at(unit).place;
  lock.unlock();
  Fail(absl::DataLossError(absl::StrCat(
      "The unit of ", place.Describe(std::ssize(plan_.inputs), plan_.laps),
      " gave other records when it was read again, so records could be lost or repeated. Check "
      "that its files are the same on all workers, and have not changed since the epoch began.")));
  return false;
}

void LaneSupply::Fail(const absl::Status& error) {
  MutexLock lock(mutex_);
  failure_.Update(error);
  failed_ = true;
  lock.unlock();
  Stop();
}

absl::Status LaneSupply::failure() const {
  if (!failed_) return absl::OkStatus();
  MutexLock lock(mutex_);
  return failure_;
}

void LaneSupply::Rest(absl::Duration time) {
  if (time <= absl::ZeroDuration()) return;
  MutexLock lock(mutex_);
  stopped_.wait_for(lock, absl::ToChronoNanoseconds(time), [this] { return stopping(); });
}

void LaneSupply::Stop() {
  MutexLock lock(mutex_);
  stopping_ = true;
  stopped_.notify_all();
}

void LaneSupply::AddRuns(const Label& records, Mark& mark) {
  for (const RecordRun& run : records) {
    Dealt& dealt = dealt_.at(run.unit);
    dealt.accounted += run.count;
    mark.runs.push_back({dealt.place, run.first, run.count, run.checksum});
  }
}

// The pipeline reads ahead by chance, so a summary waits for an element that shows that it is due.
Mark LaneSupply::MarkOf(const Label& records) {
  Mark mark;
  MutexLock lock(mutex_);
  AddRuns(records, mark);
  for (size_t i = 0; i < records.size(); ++i) {
    for (auto entry = dealt_.begin(); entry != dealt_.end() && entry->first < records[i].unit;) {
      Dealt& dealt = entry->second;
      if (dealt.place.input == mark.runs[i].unit.input && dealt.summary.has_value() &&
          !std::exchange(dealt.summary_marked, true))
        mark.finished.push_back({dealt.place, *dealt.summary});
      const bool is_over = dealt.summary_marked && dealt.summary.has_value() &&
                           dealt.accounted >= dealt.summary->records;
      entry = is_over ? dealt_.erase(entry) : std::next(entry);
    }
  }
  return mark;
}

Mark LaneSupply::EndMark() {
  MutexLock lock(mutex_);
  Mark mark{.kind = quit_ ? Mark::Kind::kQuit : Mark::Kind::kEnd};
  AddRuns(dropped_, mark);
  for (const auto& [id, dealt] : dealt_) {
    if (dealt.summary.has_value() && !dealt.summary_marked)
      mark.finished.push_back({dealt.place, *dealt.summary});
  }
  return mark;
}

}  // namespace feedline
