// The part of UnitLedger that hears what has become of records.

#include "units/ledger.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "units/retries.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

// A task that gets this many reports further than the unit's previous task has passed the place
// where that task died. One or two reports would not prove it, since a task dies between reports.
constexpr int64_t kAdvancesThatClearStrikes = 3;
constexpr int kMostClaimedWords = 1 << 22;

absl::Status CheckReport(const wire::UnitReport& report, int inputs) {
  absl::Status status = CheckRuns(report.delivered());
  status.Update(CheckRuns(report.dropped()));
  for (const auto& given_back : report.given_back()) status.Update(CheckRuns(given_back.runs()));
  const auto is_count = [](int64_t value) { return value >= 0 && value <= INT32_MAX; };
  const bool in_range =
      report.wish().input() < inputs && is_count(report.resent()) &&
      is_count(report.unreported_allowance()) &&
      std::ranges::all_of(
          report.finished(),
          [](const auto& unit) {
            return unit.records() >= 0 && unit.tally() >= 0 && unit.source_size() >= 0;
          });
  if (in_range) return status;
  return absl::InvalidArgumentError(
      "The report has a count or an input that is out of range. Run the same release everywhere.");
}

bool IsSettled(const Unit& unit, const stored::OpenUnit& record) {
  return record.has_records() && unit.skip.ContainsAll(0, record.records());
}

}  // namespace

absl::StatusOr<wire::UnitReply> UnitLedger::Report(int64_t task_id, const wire::UnitReport& report,
                                                   int64_t sharers) {
  if (absl::Status checked = CheckReport(report, terms_.plan().inputs_size()); !checked.ok())
    return checked;
  const auto known = holders_.find(task_id);
  const int64_t last = known == holders_.end() ? 0 : known->second.record.sequence();
  if (last > 0 && report.sequence() <= last) return known->second.record.reply();
  if (report.sequence() <= 0 || (last > 0 && report.sequence() - 1 != last)) {
    return absl::FailedPreconditionError(
        absl::StrCat("Report ", report.sequence(), " of task ", task_id, " cannot follow ", last,
                     ". The dispatcher has lost state, so begin the epoch again."));
  }
  if (report.has_wish() && units_.size() >= kMostOpenUnits) {
    return absl::UnavailableError(
        absl::StrCat("The epoch is at its limit of ", kMostOpenUnits, " open units."));
  }

  Holder& holder = holders_[task_id];
  holder.record.set_task_id(task_id);
  holder.record.set_sequence(report.sequence());
  changed_holders_.insert(task_id);
  Hear(holder, report);
  const bool answers = report.has_wish() && !totals_.has_failure();
  return *holder.record.mutable_reply() =
             answers ? Answer(holder, report.wish(), std::max<int64_t>(sharers, 1))
                     : wire::UnitReply();
}

void UnitLedger::Hear(Holder& holder, const wire::UnitReport& report) {
  holder.record.set_unreported_allowance(report.unreported_allowance());
  if (report.resent() > 0 || (!report.delivered().empty() && !totals_.any_delivered())) {
    totals_.mutable_counts()->set_possible_repeats(counts().possible_repeats() + report.resent());
    totals_.set_any_delivered(true);
    totals_changed_ = true;
  }
  for (const int64_t id : report.mismatched_units()) {
    if (const OpenUnit* open = Change(holder, id))
      OnMismatch(open->unit, "gave other records when it was read again");
  }
  if (report.has_failure()) Fail(FromWire(report.failure()));
  for (const auto& reach : report.reached()) {
    OpenUnit* open = Change(holder, reach.unit());
    if (open == nullptr || reach.offset() <= open->record.reach()) continue;
    open->record.set_reach(reach.offset());
    open->record.set_advances(open->record.advances() + 1);
    if (open->record.advances() >= kAdvancesThatClearStrikes) open->record.clear_strikes();
  }
  for (const auto& summary : report.finished()) {
    if (OpenUnit* open = Change(holder, summary.unit())) Finish(*open, summary);
  }
  Settle(holder, UnpackRuns(report.delivered()));
  Settle(holder, UnpackRuns(report.dropped()));
  for (const auto& given_back : report.given_back()) TakeBack(holder, given_back);
  CloseSettledUnits();
}

// Returns null unless the task holds the unit.
UnitLedger::OpenUnit* UnitLedger::Change(const Holder& holder, int64_t unit_id) {
  if (!holder.units.contains(unit_id)) return nullptr;
  changed_units_.insert(unit_id);
  return &units_.at(unit_id);
}

// A checksum cannot be taken apart, so a run counts whole or not at all.
void UnitLedger::Settle(const Holder& holder, const Label& runs) {
  for (const RecordRun& run : runs) {
    OpenUnit* open = Change(holder, run.unit);
    if (open == nullptr || open->unit.skip.ContainsAny(run.first, run.end())) continue;
    open->unit.skip.Insert(run.first, run.end());
    open->unit.skip_checksum += run.checksum;
  }
}

void UnitLedger::Finish(OpenUnit& open, const wire::UnitReport::Summary& summary) {
  const Unit& unit = open.unit;
  if (!open.record.has_records()) {
    dealer_.OnFinished(unit, summary);
    totals_changed_ = true;
    if (!source_audit_.Agrees(UnitPlace::Of(unit), FromWire(summary)))
      OnMismatch(unit, "came from a source that gave two workers different elements");
  } else if (!unit.skip.empty() && summary.records() != open.record.records()) {
    OnMismatch(unit, absl::StrCat("had ", open.record.records(), " records, and ",
                                  summary.records(), " when it was read again"));
  }
  open.record.set_records(summary.records());
  open.record.set_checksum(summary.checksum());
  open.record.set_read_through(true);
}

// The records become units of their own, since their unit's others may still be on their way.
void UnitLedger::TakeBack(const Holder& holder, const wire::UnitReport::GivenBack& given_back) {
  struct Part {
    OffsetSet offsets;
    uint32_t checksum = 0;
  };
  std::map<int64_t, Part> parts;
  for (const RecordRun& run : UnpackRuns(given_back.runs())) {
    const OpenUnit* open = Change(holder, run.unit);
    if (open == nullptr || !open->record.read_through() ||
        open->unit.skip.ContainsAny(run.first, run.end()))
      continue;
    Settle(holder, {run});
    parts[run.unit].offsets.Insert(run.first, run.end());
    parts[run.unit].checksum += run.checksum;
  }
  for (const auto& [id, part] : parts) {
    const OpenUnit& whole = units_.at(id);
    Unit unit = whole.unit;
    unit.skip = part.offsets.Complement(whole.record.records());
    unit.skip_checksum = whole.record.checksum() - part.checksum;
    unit.failures = given_back.has_cause() ? unit.failures + 1 : 0;
    OpenUnit& added = Add(std::move(unit));
    added.record.set_records(whole.record.records());
    added.record.set_checksum(whole.record.checksum());
    added.record.set_remainder(!given_back.has_cause());
    waiting_.insert(added.unit.id);
    if (!given_back.has_cause()) continue;
    totals_.mutable_counts()->set_redone(counts().redone() + 1);
    Fail(JudgeFailures(FromWire(given_back.cause()), added.unit.failures));
  }
}

void UnitLedger::OnMismatch(const Unit& unit, std::string_view what) {
  totals_changed_ = true;
  if (terms_.allow_differing_replay()) {
    totals_.mutable_counts()->set_doubtful(counts().doubtful() + 1);
    return;
  }
  Fail(absl::DataLossError(absl::StrCat(
      "The ", Name(unit), " ", what,
      ", so records could be lost or repeated. Check that its files are the same on all workers, "
      "and do not change during an epoch. To go on regardless, start the dispatcher with "
      "allow_differing_replay.")));
}

void UnitLedger::CloseSettledUnits() {
  for (const int64_t id : changed_units_) {
    const auto found = units_.find(id);
    if (found == units_.end()) continue;
    const auto& [unit, record] = found->second;
    // A task that is still reading may find more records than the last one did.
    if (!IsSettled(unit, record) || (record.holder() != 0 && !record.read_through())) continue;
    if (record.holder() != 0) holders_.at(record.holder()).units.erase(id);
    waiting_.erase(id);
    units_.erase(found);
  }
  EndIfBarren();
  if (complete()) Fail(dealer_.CheckTallies());
}

void UnitLedger::EndIfBarren() {
  const auto none_open = [this](const auto& matches) {
    return std::ranges::none_of(units_, [&](const auto& one) { return matches(one.second.unit); });
  };
  if (dealer_.endless_laps() && !totals_.any_delivered() && dealer_.lap() > 0 &&
      none_open([](const Unit& unit) { return unit.lap == 0; })) {
    dealer_.MakeThisLapTheLast();
    totals_changed_ = true;
  }
  for (int64_t input = 0; input < terms_.plan().inputs_size(); ++input) {
    const std::optional<int64_t> pass = dealer_.SuspectFirstPass(input);
    if (pass.has_value() &&
        none_open([&](const Unit& unit) { return unit.input == input && unit.begin < *pass; })) {
      dealer_.EndInput(input);
      totals_changed_ = true;
    }
  }
}

void UnitLedger::Fail(const absl::Status& error) {
  if (error.ok() || totals_.has_failure()) return;
  // Trainers would take such an error for a broken connection, and ask again for ever.
  *totals_.mutable_failure() =
      ToWire(IsPassing(error) ? absl::InternalError(error.ToString()) : error);
  totals_changed_ = true;
}

absl::Status UnitLedger::failure() const {
  return totals_.has_failure() ? FromWire(totals_.failure()) : absl::OkStatus();
}

bool UnitLedger::Revoke(int64_t task_id, bool crashed) {
  const auto found = holders_.find(task_id);
  if (found == holders_.end()) return false;
  Holder& holder = found->second;
  holder.record.set_revoked(true);
  holder.record.set_crashed(crashed);
  totals_.mutable_counts()->set_possible_repeats(counts().possible_repeats() +
                                                 holder.record.unreported_allowance());
  holder.record.clear_unreported_allowance();
  Settle(holder, UnpackRuns(holder.record.claimed()));
  holder.record.clear_claimed();
  changed_holders_.insert(task_id);
  totals_changed_ = true;
  CloseSettledUnits();
  return !holder.units.empty();
}

absl::Status UnitLedger::Claim(const wire::RecordClaim& claim) {
  if (absl::Status checked = CheckRuns(claim.runs()); !checked.ok()) return checked;
  const auto found = holders_.find(claim.task_id());
  if (found == holders_.end() || claim.runs().empty()) return absl::OkStatus();
  Holder& holder = found->second;
  totals_.set_any_delivered(true);
  totals_changed_ = true;
  if (holder.record.revoked()) {
    Settle(holder, UnpackRuns(claim.runs()));
    CloseSettledUnits();
    return absl::OkStatus();
  }
  RunWords& claimed = *holder.record.mutable_claimed();
  claimed.MergeFrom(claim.runs());
  Label unreported = UnpackRuns(claimed);
  const auto is_reported = [&](const RecordRun& run) {
    return !holder.units.contains(run.unit) ||
           units_.at(run.unit).unit.skip.ContainsAny(run.first, run.end());
  };
  unreported.erase(std::ranges::remove_if(unreported, is_reported).begin(), unreported.end());
  claimed.Clear();
  PackRuns(unreported, claimed);
  claimed.Truncate(std::min(claimed.size(), kMostClaimedWords));
  changed_holders_.insert(claim.task_id());
  return absl::OkStatus();
}

int64_t UnitLedger::Release(int64_t task_id) {
  const auto found = holders_.find(task_id);
  if (found == holders_.end()) return 0;
  Holder& holder = found->second;
  int64_t left = 0;
  for (const int64_t id : holder.units) {
    OpenUnit& open = *Change(holder, id);
    open.record.clear_holder();
    open.record.clear_read_through();
    open.record.clear_advances();
    open.record.clear_remainder();
    waiting_.insert(id);
    if (IsSettled(open.unit, open.record)) continue;
    ++left;
    if (holder.record.crashed()) Strike(open);
  }
  totals_.mutable_counts()->set_redone(counts().redone() + left);
  totals_changed_ = true;
  SetGroup(holder, std::nullopt);
  if (sole_task_ == task_id) sole_task_ = 0;
  changed_holders_.insert(task_id);
  holders_.erase(found);
  CloseSettledUnits();
  return left;
}

void UnitLedger::Strike(OpenUnit& open) {
  const bool all_made = open.record.has_records() && open.record.reach() >= open.record.records();
  if (all_made) return;
  open.record.set_strikes(open.record.strikes() + 1);
  if (open.record.strikes() < kMostStrikes) return;
  Fail(absl::InternalError(absl::StrCat(kMostStrikes, " workers in a row died in ", Name(open.unit),
                                        ", soon after its record ", open.record.reach(),
                                        ". An element there probably crashes the pipeline, or "
                                        "takes all of a worker's memory. Look in "
                                        "the workers' logs, and mend or remove that element.")));
}

std::string UnitLedger::Name(const Unit& unit) const {
  const wire::UnitPlan& plan = terms_.plan();
  return absl::StrCat("unit ", unit.id, " (",
                      UnitPlace::Of(unit).Describe(plan.inputs_size(), plan.laps()), ")");
}

bool UnitLedger::has_dealt_to(int64_t task_id) const {
  const auto found = holders_.find(task_id);
  return found != holders_.end() && found->second.record.took_units();
}

std::vector<int64_t> UnitLedger::revoked_tasks() const {
  std::vector<int64_t> tasks;
  for (const auto& [id, holder] : holders_) {
    if (holder.record.revoked()) tasks.push_back(id);
  }
  return tasks;
}

}  // namespace feedline
