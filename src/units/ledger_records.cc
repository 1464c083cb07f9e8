// How a UnitLedger is stored and restored, and begun from a reader's state.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "units/ledger.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

constexpr const char* kTotalsKey = "totals";
std::string UnitKey(int64_t id) { return absl::StrCat("unit/", id); }
std::string HolderKey(int64_t task_id) { return absl::StrCat("holder/", task_id); }

}  // namespace

void UnitLedger::TakeChanges(Store store) {
  const auto put = [store](const std::string& key, Fill fill) { store(key, &fill); };
  if (std::exchange(totals_changed_, false)) {
    put(kTotalsKey, [this](stored::UnitRecord& record) {
      *record.mutable_totals() = totals_;
      *record.mutable_totals()->mutable_cursor() = cursor_;
    });
  }
  for (const int64_t id : std::exchange(changed_units_, {})) {
    if (!units_.contains(id)) {
      store(UnitKey(id), nullptr);
      continue;
    }
    put(UnitKey(id), [&open = units_.at(id)](stored::UnitRecord& record) {
      *record.mutable_unit() = open.record;
      *record.mutable_unit()->mutable_unit() = ToWire(open.unit);
    });
  }
  for (const int64_t id : std::exchange(changed_holders_, {})) {
    if (!holders_.contains(id)) {
      store(HolderKey(id), nullptr);
      continue;
    }
    put(HolderKey(id), [&holder = holders_.at(id)](stored::UnitRecord& record) {
      *record.mutable_holder() = holder.record;
    });
  }
}

void UnitLedger::EraseAll(Store store) {
  TakeChanges(store);
  store(kTotalsKey, nullptr);
  for (const auto& [id, open] : units_) store(UnitKey(id), nullptr);
  for (const auto& [id, holder] : holders_) store(HolderKey(id), nullptr);
}

bool UnitLedger::Restore(const stored::UnitRecord& record) {
  if (record.has_totals()) {
    totals_ = record.totals();
    cursor_ = totals_.cursor();
    return true;
  }
  if (record.has_holder()) {
    return record.holder().task_id() > 0 && CheckRuns(record.holder().claimed()).ok() &&
           holders_.try_emplace(record.holder().task_id(), Holder{record.holder()}).second;
  }
  OpenUnit open{FromWire(record.unit().unit()), record.unit()};
  open.record.clear_unit();
  return record.has_unit() && units_.try_emplace(open.unit.id, open).second;
}

bool UnitLedger::OnRestored() {
  for (auto& [id, holder] : holders_) {
    if (holder.record.has_batch_group()) ++group_members_[holder.record.batch_group()];
    if (holder.record.took_units()) sole_task_ = id;
  }
  for (const auto& [id, open] : units_) {
    const auto holder = holders_.find(open.record.holder());
    if (id > totals_.last_unit() || open.unit.input < 0 ||
        open.unit.input >= terms_.plan().inputs_size() || open.unit.end <= open.unit.begin ||
        (open.record.holder() != 0 && holder == holders_.end()))
      return false;
    (holder == holders_.end() ? waiting_ : holder->second.units).insert(id);
  }
  return dealer_.IsConsistent();
}

void UnitLedger::Resume(const TakenRecords& taken) {
  totals_changed_ = true;
  totals_.set_any_delivered(taken.any_delivered());
  const int64_t last_lap = taken.complete() ? 0 : taken.last_begun_lap();
  cursor_.set_lap(last_lap);
  cursor_.set_laps(taken.complete() ? 1 : taken.laps());
  for (int input = 0; input < cursor_.inputs_size(); ++input) {
    stored::UnitCursor::Input& place = *cursor_.mutable_inputs(input);
    place.set_had_record(taken.input(input).had_record());
    place.set_tally(taken.input(input).tally());
    if (taken.complete()) place.set_tally(plan().inputs(input).tally() * plan().laps());
    place.set_size(0);
    for (int64_t lap = taken.FirstOpenLap(); lap <= last_lap && !taken.complete();
         lap = taken.FirstOpenLap(lap + 1)) {
      const TakenRecords::Part& part = taken.PartOf(lap, input);
      if (lap < last_lap) {
        ResumePart(lap, input, part, part.end.value_or(part.begun.end() + kRestOfASource));
        continue;
      }
      place.set_next(part.begun.end());
      place.set_size(part.end.value_or(plan().inputs(input).size()));
      ResumePart(lap, input, part, std::min(part.begun.end(), part.end.value_or(INT64_MAX)));
    }
  }
}

// Adds the part's open units, and units for the positions below `end` that none has begun.
void UnitLedger::ResumePart(int64_t lap, int input, const TakenRecords::Part& part, int64_t end) {
  constexpr int64_t kMostUnitsInAGap = 64;
  int64_t usual = std::max<int64_t>(plan().inputs(input).least_positions(), 1);
  for (const auto& [begin, open] : part.open) {
    usual = std::max(usual, open.end - begin);
    OpenUnit& added = Add(open.Rest({lap, input, begin, open.end}));
    if (open.records.has_value()) added.record.set_records(*open.records);
    added.record.set_checksum(open.checksum);
    waiting_.insert(added.unit.id);
  }
  const OffsetSet gaps = part.begun.Complement(end);
  for (const auto& [first, gap_end] : gaps.ranges()) {
    const int64_t size = std::max(usual, (gap_end - first) / kMostUnitsInAGap);
    for (int64_t begin = first; begin < gap_end; begin += size)
      waiting_.insert(
          Add(UnitPlace{lap, input, begin, std::min(begin + size, gap_end)}.ToUnit()).unit.id);
  }
}

}  // namespace feedline
