// How a SplitLedger is stored and restored.

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/str_cat.h"
#include "services/dispatcher/splits/split_ledger.h"

namespace feedline {
namespace {

// Far above any real count, and low enough that sums cannot overflow.
bool IsCount(int64_t value) { return value >= 0 && value < (int64_t{1} << 46U); }

}  // namespace

std::string SplitLedger::KeyOf(const Source& source) const {
  return absl::StrCat(epoch_id_, "/", source.index);
}

void SplitLedger::Save(const Source& source) {
  context_.changes.Put("source", KeyOf(source), [&](stored::Record& record) {
    stored::Source& saved = *record.mutable_source();
    saved.set_epoch_id(epoch_id_);
    saved.set_index(source.index);
    saved.set_dealt_to_stock(source.dealt_to_stock);
    saved.set_redealt(source.redealt);
    source.dealer.Save(saved);
  });
}

void SplitLedger::Save(const TaskLeases& task) {
  context_.changes.Put("holding", task.record.task_id(), [&](stored::Record& record) {
    *record.mutable_task_leases() = task.record;
  });
}

void SplitLedger::Save(const stored::Lease& lease) {
  context_.changes.Put("lease", lease.id(),
                       [&](stored::Record& record) { *record.mutable_lease() = lease; });
}

bool SplitLedger::Restore(const stored::Source& saved) {
  const bool counts =
      std::ranges::all_of(std::array{saved.index(), saved.position(), saved.bookmark_position(),
                                     saved.dealt_to_stock(), saved.redealt()},
                          IsCount);
  if (!counts || saved.index() >= num_sources_ || saved.pass() < 0 ||
      saved.bookmark_position() > saved.position())
    return false;
  Source& source = SourceAt(saved.index());
  source.dealer = SplitDealer(saved);
  source.dealt_to_stock = saved.dealt_to_stock();
  source.redealt = saved.redealt();
  return true;
}

bool SplitLedger::Restore(const stored::TaskLeases& saved) {
  tasks_[saved.task_id()].record = saved;
  return IsCount(saved.taken()) && IsCount(saved.counted_at_risk()) && saved.elements_served() >= 0;
}

bool SplitLedger::Restore(const stored::Lease& saved) {
  const auto source = sources_.find(saved.source());
  if (source == sources_.end()) return false;
  if (saved.task_id() == 0) {
    source->second.returned[saved.id()] = saved;
    return !saved.splits().empty();
  }
  const auto task = tasks_.find(saved.task_id());
  if (task == tasks_.end()) return false;
  task->second.leases[saved.source()][saved.id()] = saved;
  return true;
}

bool SplitLedger::IsConsistent() const {
  return std::ranges::all_of(sources_, [](const auto& entry) {
    const Source& source = entry.second;
    return source.redealt <
           (source.returned.empty() ? 1 : source.returned.begin()->second.splits_size());
  });
}

}  // namespace feedline
