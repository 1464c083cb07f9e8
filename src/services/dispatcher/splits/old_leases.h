#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "services/dispatcher/splits/epoch_splits.h"

namespace feedline {

// Reads the leases in a journal from release 0.1.0, which leased batches of splits to tasks. It
// collects one epoch's records of them while the state is restored, and then erases those records.
class OldLeases {
 public:
  static bool Owns(const stored::Record& record) {
    return record.has_old_lease_holder() || record.returned_splits().leased_to() != 0;
  }

  // Takes the holders first. Returns false if the record does not fit the others.
  [[nodiscard]] bool Restore(const stored::Record& record, const EpochSplits& splits) {
    if (record.has_old_lease_holder()) {
      const stored::OldLeaseHolder& saved = holders_[record.old_lease_holder().task_id()] =
          record.old_lease_holder();
      return IsStoredCount(saved.taken()) && IsStoredCount(saved.counted_at_risk()) &&
             saved.elements_served() >= 0;
    }
    const stored::ReturnedSplits& lease = leases_[record.returned_splits().id()] =
        record.returned_splits();
    return holders_.contains(lease.leased_to()) && splits.was_asked(lease.source());
  }

  // Returns to `splits` the leases of the tasks that had not sent any element yet, and erases all
  // the records. The result is how many splits of the other tasks may be lost, beyond those that
  // release 0.1.0 had already counted. `unanswered_reads` is set only if each element is known to
  // be one split.
  int64_t Settle(EpochSplits& splits, ChangeLog& changes, std::optional<int64_t> unanswered_reads) {
    for (auto& [id, lease] : std::exchange(leases_, {})) {
      changes.Erase("lease", id);
      const int64_t source = lease.source();
      if (!holders_.at(lease.leased_to()).may_have_served())
        splits.Return(source, std::move(lease));
    }
    int64_t at_risk = 0;
    for (const auto& [task_id, holder] : std::exchange(holders_, {})) {
      changes.Erase("holding", task_id);
      if (!holder.may_have_served()) continue;
      const int64_t served = holder.elements_served();
      const int64_t delivered =
          std::clamp<int64_t>(served - unanswered_reads.value_or(served), 0, holder.taken());
      at_risk += std::max<int64_t>(holder.taken() - delivered - holder.counted_at_risk(), 0);
    }
    return at_risk;
  }

 private:
  std::map<int64_t, stored::OldLeaseHolder> holders_;
  std::map<int64_t, stored::ReturnedSplits> leases_;
};

}  // namespace feedline
