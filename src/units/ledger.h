#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "feedline/stored/units.pb.h"
#include "units/supply.h"
#include "units/taken_records.h"
#include "units/unit_dealer.h"

namespace feedline {

// Tracks each record of one epoch. A record is undealt, in a unit that a task holds, waiting to be
// dealt again, or accounted for. The ledger keeps only the open units, so it does not grow with the
// dataset.
//
// A state machine with no I/O, clock or lock. No reply may reach a task until the changes that came
// with it are durable.
class UnitLedger {
 public:
  // The epoch fails once this many workers in a row have died at the same record.
  static constexpr int64_t kMostStrikes = 3;
  static constexpr size_t kMostOpenUnits = size_t{1} << 20U;

  explicit UnitLedger(wire::UnitTerms terms) : terms_(std::move(terms)) {}
  UnitLedger(const UnitLedger&) = delete;
  UnitLedger& operator=(const UnitLedger&) = delete;

  // Leaves out what a reader's state has taken. For a new ledger only.
  void Resume(const TakenRecords& taken);

  // `sharers` is the number of tasks that take units. A report that is refused changes nothing.
  absl::StatusOr<wire::UnitReply> Report(int64_t task_id, const wire::UnitReport& report,
                                         int64_t sharers);

  // Call it when a task is gone, and readers may have taken records that it did not report. The
  // task's units are not dealt again until Release. Returns false if there is nothing to wait for.
  bool Revoke(int64_t task_id, bool crashed);
  // Applies a reader's claim of the records that it took. A claim on a task that is still running
  // takes effect if that task is ever revoked.
  absl::Status Claim(const wire::RecordClaim& claim);
  // Forgets a task, and deals again what is left of its units. Returns how many units that is.
  int64_t Release(int64_t task_id);

  const wire::UnitPlan& plan() const { return terms_.plan(); }
  bool has_dealt_to(int64_t task_id) const;
  std::vector<int64_t> revoked_tasks() const;
  // Whether a new task would be given something.
  bool has_work() const;
  bool complete() const { return dealer_.done() && units_.empty(); }
  // Once this is an error, the epoch can never be whole, and tasks get no more units.
  absl::Status failure() const;
  const wire::UnitCounts& counts() const { return totals_.counts(); }
  std::optional<double> progress() const { return dealer_.progress(); }
  const stored::UnitCursor& cursor() const { return cursor_; }
  bool all_dealt() const { return dealer_.done(); }

  // Names each record that has changed since the last call. `fill` is null for one that is erased.
  using Fill = absl::FunctionRef<void(stored::UnitRecord&)>;
  using Store = absl::FunctionRef<void(const std::string& key, const Fill* fill)>;
  void TakeChanges(Store store);
  void EraseAll(Store store);
  // Takes records in any order. Both return whether the records fit together.
  [[nodiscard]] bool Restore(const stored::UnitRecord& record);
  [[nodiscard]] bool OnRestored();

 private:
  struct OpenUnit {
    Unit unit;
    // All but its `unit`.
    stored::OpenUnit record;
  };

  struct Holder {
    stored::UnitHolder record;
    std::set<int64_t> units;
  };

  // Takes the news in a report.
  void Hear(Holder& holder, const wire::UnitReport& report);
  OpenUnit* Change(const Holder& holder, int64_t unit_id);
  void Settle(const Holder& holder, const Label& runs);
  void Finish(OpenUnit& open, const wire::UnitReport::Summary& summary);
  void TakeBack(const Holder& holder, const wire::UnitReport::GivenBack& given_back);
  void OnMismatch(const Unit& unit, std::string_view what);
  void CloseSettledUnits();
  void EndIfBarren();
  void Fail(const absl::Status& error);

  // Answers a wish.
  wire::UnitReply Answer(Holder& holder, const wire::UnitReport::Wish& wish, int64_t sharers);
  OpenUnit* FindInOwnGroup(const Holder& holder, const wire::UnitReport::Wish& wish,
                           int64_t sharers);
  OpenUnit* FindInAnyGroup(const wire::UnitReport::Wish& wish, int64_t sharers);
  bool IsForAnyone(const OpenUnit& open) const;
  OpenUnit* DealFresh(const wire::UnitReport::Wish& wish, int64_t sharers);
  wire::UnitReply Grant(Holder& holder, OpenUnit& open);
  OpenUnit& Add(Unit unit);
  void SetGroup(Holder& holder, std::optional<int64_t> group);
  int64_t GroupOf(int64_t lap) const { return terms_.plan().batches_span_laps() ? 0 : lap; }
  int64_t MembersOf(int64_t group) const;

  void ResumePart(int64_t lap, int input, const TakenRecords::Part& part, int64_t end);
  void Strike(OpenUnit& open);
  std::string Name(const Unit& unit) const;

  const wire::UnitTerms terms_;
  // Its cursor is current only in the store.
  stored::UnitTotals totals_;
  stored::UnitCursor cursor_;
  UnitDealer dealer_{terms_.plan(), cursor_};
  std::map<int64_t, OpenUnit> units_;
  // The open units that no task holds.
  std::set<int64_t> waiting_;
  std::map<int64_t, Holder> holders_;
  // The number of members of each batch group. A batch group is the set of laps whose records may
  // share a batch. Its members are the tasks that may hold a remainder from those laps. The last
  // member makes the group's short batches.
  std::map<int64_t, int64_t> group_members_;
  // For a plan with `one_worker`: the task that has units, or 0.
  int64_t sole_task_ = 0;
  SourceAudit source_audit_;

  std::set<int64_t> changed_units_;
  std::set<int64_t> changed_holders_;
  bool totals_changed_ = false;
};

}  // namespace feedline
