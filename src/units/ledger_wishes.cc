// The part of UnitLedger that decides what a task does next.
//
// A task that has run out of units may hold a remainder. It first takes any remainder that another
// task has given back. It then gives back whatever still does not fill a batch, unless it is the
// last member of its batch group. So the remainders gather on ever fewer tasks, and only one task
// makes short batches.

#include <algorithm>
#include <utility>

#include "units/ledger.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

bool NeverRunsOut(const wire::UnitPlan& plan, const Unit& unit) {
  return plan.inputs(static_cast<int>(unit.input)).size() == kEndlessSize ||
         (plan.laps() == kEndlessSize && plan.batches_span_laps());
}

}  // namespace

bool UnitLedger::has_work() const {
  if (terms_.plan().one_worker() && sole_task_ != 0) return false;
  return !dealer_.done() ||
         std::ranges::any_of(waiting_, [this](int64_t id) { return IsForAnyone(units_.at(id)); });
}

// A remainder is kept for the members of its group, while there are any.
bool UnitLedger::IsForAnyone(const OpenUnit& open) const {
  return !open.record.remainder() || MembersOf(GroupOf(open.unit.lap)) == 0;
}

wire::UnitReply UnitLedger::Answer(Holder& holder, const wire::UnitReport::Wish& wish,
                                   int64_t sharers) {
  wire::UnitReply reply;
  if (terms_.plan().one_worker()) {
    if (sole_task_ != 0 && sole_task_ != holder.record.task_id()) return reply;
    sharers = 1;
  }
  if (holder.record.has_batch_group()) {
    if (OpenUnit* open = FindInOwnGroup(holder, wish, sharers)) return Grant(holder, *open);
    if (wish.input() >= 0) return reply;
    // The task stays a member until its next wish, by when its remainder has come back.
    if (wish.holds_remainder()) {
      const bool last = MembersOf(holder.record.batch_group()) == 1;
      reply.set_kind(last ? wire::UnitReply::FLUSH : wire::UnitReply::GIVE_BACK);
      return reply;
    }
    SetGroup(holder, std::nullopt);
  }
  OpenUnit* open = FindInAnyGroup(wish, sharers);
  return open == nullptr ? reply : Grant(holder, *open);
}

UnitLedger::OpenUnit* UnitLedger::FindInOwnGroup(const Holder& holder,
                                                 const wire::UnitReport::Wish& wish,
                                                 int64_t sharers) {
  const int64_t group = holder.record.batch_group();
  // A task with an empty tail would only pass a remainder on, unless more records always follow.
  const bool takes_remainders = wish.holds_remainder() || MembersOf(group) == 1;
  for (const int64_t id : waiting_) {
    OpenUnit& open = units_.at(id);
    if (GroupOf(open.unit.lap) == group && (wish.input() < 0 || wish.input() == open.unit.input) &&
        (takes_remainders || !open.record.remainder() || NeverRunsOut(terms_.plan(), open.unit)))
      return &open;
  }
  if (wish.input() < 0 && terms_.plan().batches_span_laps()) dealer_.BeginNextLap();
  return GroupOf(dealer_.lap()) == group ? DealFresh(wish, sharers) : nullptr;
}

UnitLedger::OpenUnit* UnitLedger::FindInAnyGroup(const wire::UnitReport::Wish& wish,
                                                 int64_t sharers) {
  for (const int64_t id : waiting_) {
    OpenUnit& open = units_.at(id);
    if ((wish.input() < 0 || wish.input() == open.unit.input) && IsForAnyone(open)) return &open;
  }
  if (wish.input() < 0) dealer_.BeginNextLap();
  return DealFresh(wish, sharers);
}

UnitLedger::OpenUnit* UnitLedger::DealFresh(const wire::UnitReport::Wish& wish, int64_t sharers) {
  std::optional<Unit> unit = dealer_.Deal(wish, sharers);
  if (!unit.has_value()) return nullptr;
  totals_.mutable_counts()->set_dealt(counts().dealt() + 1);
  return &Add(*std::move(unit));
}

UnitLedger::OpenUnit& UnitLedger::Add(Unit unit) {
  unit.id = totals_.last_unit() + 1;
  totals_.set_last_unit(unit.id);
  totals_changed_ = true;
  changed_units_.insert(unit.id);
  OpenUnit& open = units_[unit.id];
  open.unit = std::move(unit);
  return open;
}

wire::UnitReply UnitLedger::Grant(Holder& holder, OpenUnit& open) {
  waiting_.erase(open.unit.id);
  changed_units_.insert(open.unit.id);
  open.record.set_holder(holder.record.task_id());
  holder.units.insert(open.unit.id);
  holder.record.set_took_units(true);
  SetGroup(holder, GroupOf(open.unit.lap));
  sole_task_ = holder.record.task_id();
  wire::UnitReply reply;
  reply.set_kind(wire::UnitReply::UNIT);
  *reply.mutable_unit() = ToWire(open.unit);
  return reply;
}

void UnitLedger::SetGroup(Holder& holder, std::optional<int64_t> group) {
  if (holder.record.has_batch_group() && --group_members_[holder.record.batch_group()] == 0)
    group_members_.erase(holder.record.batch_group());
  holder.record.clear_batch_group();
  if (!group.has_value()) return;
  holder.record.set_batch_group(*group);
  ++group_members_[*group];
}

int64_t UnitLedger::MembersOf(int64_t group) const {
  const auto found = group_members_.find(group);
  return found == group_members_.end() ? 0 : found->second;
}

}  // namespace feedline
