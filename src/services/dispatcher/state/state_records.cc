// How a DispatcherState is stored and restored.

#include <algorithm>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/dispatcher/state/dispatcher_state.h"

namespace feedline {
namespace {

uint32_t RosterChecksum(const std::vector<std::string>& addresses) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(absl::StrJoin(addresses, ",")));
}

}  // namespace

absl::Status DispatcherState::Restore(const Records& records, absl::Time now) {
  std::vector<stored::Record> saved;
  std::vector<stored::Dataset> datasets;
  stored::Header header;
  int64_t largest_id = 0;
  for (const auto& [key, value] : records) {
    if (DatasetRegistry::IsGraphKey(key)) continue;
    stored::Record& record = saved.emplace_back();
    if (!record.ParseFromString(*value) || record.kind_case() == stored::Record::KIND_NOT_SET)
      return absl::DataLossError(
          absl::StrCat("record '", absl::CHexEscape(key), "' cannot be read"));
    if (record.has_header()) header = record.header();
    if (record.has_dataset()) datasets.push_back(record.dataset());
    largest_id = std::max({largest_id, record.dataset().graph_id(), record.dataset().serial(),
                           record.job().id(), record.epoch().id(), record.client().id(),
                           record.returned_splits().id()});
  }
  if (!saved.empty()) {
    if (header.next_id() <= largest_id || header.next_id() > limits::kLargestId ||
        header.last_task_id() < 0 || header.last_task_id() > limits::kLargestTaskId)
      return absl::DataLossError("its header is missing or does not fit the records");
    header_ = header;
    context_.next_id = header.next_id();
    context_.last_task_id = header.last_task_id();
    FL_RETURN_IF_ERROR(CheckRoster(saved));
  }
  context_.last_tick = last_trainer_seen_ = now;

  if (!datasets_.Restore(datasets, records))
    return absl::DataLossError("a dataset lacks its graph");
  // A record refers only to kinds with lower field numbers.
  std::ranges::stable_sort(saved, {}, [](const stored::Record& record) {
    return std::pair(record.kind_case(), record.task().order());
  });
  for (const stored::Record& record : saved) {
    if (RestoreRecord(record, now)) continue;
    const auto* kind = stored::Record::descriptor()->FindFieldByNumber(record.kind_case());
    return absl::DataLossError(
        absl::StrCat("a record of type ", kind->name(), " does not fit the others"));
  }
  for (const auto& [id, epoch] : epochs_.all()) {
    const Worker* stock_worker = nullptr;
    for (const int64_t task_id : epoch.tasks) {
      const Task& task = epochs_.task(task_id);
      if (task.unfinished() && !task.worker->record.is_feedline()) stock_worker = task.worker;
    }
    if (SplitService* splits = epochs_.SplitsOf(id); splits && !splits->OnRestored(stock_worker))
      return absl::DataLossError("a record of splits does not fit the others");
    if (UnitService* units = epoch.policy->units(); units && !units->OnRestored(now))
      return absl::DataLossError("a record of units does not fit the others");
  }
  if (!saved.empty()) {
    context_.Log("Restored ", datasets.size(), " datasets, ", jobs_.size(), " jobs, ",
                 epochs_.all().size(), " epochs, ", clients_.size(), " trainers and ",
                 workers_.present(), " workers");
  }
  return absl::OkStatus();
}

bool DispatcherState::RestoreRecord(const stored::Record& record, absl::Time now) {
  if (record.has_header() || record.has_dataset()) return true;
  if (record.has_job()) return jobs_.Restore(record.job(), datasets_, now);
  if (record.has_worker()) return workers_.Restore(record.worker(), now);
  if (record.has_epoch()) return epochs_.Restore(record.epoch(), now);
  if (record.has_task()) return epochs_.Restore(record.task());
  if (record.has_client()) return RestoreClient(record.client(), now);
  if (record.has_member()) {
    trainers_.Expect(record.member().trainer(), now + TrainerTable::kAfterRollCall);
    return jobs_.Restore(record.member());
  }
  if (record.has_units()) {
    const Epoch* epoch = epochs_.Find(record.units().epoch_id());
    UnitService* units = epoch == nullptr ? nullptr : epoch->policy->units();
    return units != nullptr && units->Restore(record.units());
  }
  // The record is of one of these kinds, and the others read as zero.
  SplitService* splits =
      epochs_.SplitsOf(record.source().epoch_id() + record.old_lease_holder().epoch_id() +
                       record.returned_splits().epoch_id() + record.split_taker().epoch_id());
  return splits != nullptr && splits->Restore(record);
}

Records DispatcherState::TakeChanges() {
  if (!has_changes()) return {};
  header_.set_next_id(context_.next_id);
  header_.set_last_task_id(context_.last_task_id);
  header_.set_roster(RosterChecksum(options_.worker_addresses));
  context_.changes.Put("header", "",
                       [this](stored::Record& record) { *record.mutable_header() = header_; });
  return context_.changes.Take();
}

// Shards are places in the roster, so it can change only between epochs. Workers then register
// again.
absl::Status DispatcherState::CheckRoster(std::vector<stored::Record>& saved) {
  if (header_.roster() == RosterChecksum(options_.worker_addresses)) return absl::OkStatus();
  if (std::ranges::any_of(saved,
                          [](auto& one) { return one.has_epoch() && !one.epoch().finished(); })) {
    return absl::FailedPreconditionError(
        absl::StrCat("worker_addresses is [", absl::StrJoin(options_.worker_addresses, ", "),
                     "], but work_dir holds epochs that began with another list. Give that list "
                     "until they have ended, or choose another work_dir."));
  }
  std::erase_if(saved, [this](const stored::Record& one) {
    if (one.has_worker()) context_.changes.Erase("worker", one.worker().info().worker_address());
    if (one.has_task()) context_.changes.Erase("task", one.task().id());
    return one.has_worker() || one.has_task();
  });
  return absl::OkStatus();
}

bool DispatcherState::RestoreClient(const stored::Client& saved, absl::Time now) {
  Epoch* epoch = epochs_.Find(saved.epoch_id());
  if (epoch == nullptr || clients_.contains(saved.id())) return false;
  const Client client{epoch, saved.heard() ? now : absl::InfiniteFuture(), now, saved.trainer()};
  clients_[saved.id()] = client;
  CountAsReader(client, 1);
  ++epoch->holders;
  return true;
}

void DispatcherState::SaveClient(int64_t client_id) {
  context_.changes.Put("client", client_id, [this, client_id](stored::Record& record) {
    const Client& client = clients_.at(client_id);
    stored::Client& saved = *record.mutable_client();
    saved.set_id(client_id);
    saved.set_epoch_id(client.epoch->id());
    saved.set_heard(client.heard());
    saved.set_trainer(client.trainer);
  });
}

}  // namespace feedline
