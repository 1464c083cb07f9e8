// How a UnitLedger is stored and restored.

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

}  // namespace feedline
