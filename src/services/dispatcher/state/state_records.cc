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

bool IsWithin(int64_t value, int64_t max) { return value >= 0 && value <= max; }

// `restore` returns whether the record fits.
template <typename Saved, typename Restore>
absl::Status RestoreEach(const std::vector<Saved>& records, const Restore& restore) {
  if (std::ranges::all_of(records, restore)) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("a record of type ", Saved::descriptor()->name(), " does not fit the others"));
}

}  // namespace

struct DispatcherState::SavedState {
  bool Add(const std::string& bytes);

  // Every id in the records is at most this.
  int64_t largest_id = 0;
  std::optional<stored::Header> header;
  std::vector<stored::Dataset> datasets;
  std::vector<stored::Job> jobs;
  std::vector<stored::Member> members;
  std::vector<stored::Worker> workers;
  std::vector<stored::Epoch> epochs;
  std::vector<stored::Task> tasks;
  std::vector<stored::Client> clients;
  std::vector<stored::Source> sources;
  std::vector<stored::TaskLeases> task_leases;
  std::vector<stored::Lease> leases;
};

bool DispatcherState::SavedState::Add(const std::string& bytes) {
  stored::Record record;
  if (!record.ParseFromString(bytes)) return false;
  largest_id =
      std::max({largest_id, record.dataset().graph_id(), record.dataset().serial(),
                record.job().id(), record.epoch().id(), record.client().id(), record.lease().id()});
  if (record.has_header()) header = record.header();
  if (record.has_dataset()) datasets.push_back(record.dataset());
  if (record.has_job()) jobs.push_back(record.job());
  if (record.has_member()) members.push_back(record.member());
  if (record.has_worker()) workers.push_back(record.worker());
  if (record.has_epoch()) epochs.push_back(record.epoch());
  if (record.has_task()) tasks.push_back(record.task());
  if (record.has_client()) clients.push_back(record.client());
  if (record.has_source()) sources.push_back(record.source());
  if (record.has_task_leases()) task_leases.push_back(record.task_leases());
  if (record.has_lease()) leases.push_back(record.lease());
  return record.kind_case() != stored::Record::KIND_NOT_SET;
}

absl::Status DispatcherState::Restore(const Records& records, absl::Time now) {
  SavedState saved;
  bool only_graphs = true;
  for (const auto& [key, value] : records) {
    if (DatasetRegistry::IsGraphKey(key)) continue;
    only_graphs = false;
    if (!saved.Add(*value))
      return absl::DataLossError(
          absl::StrCat("record '", absl::CHexEscape(key), "' cannot be read"));
  }
  if (!only_graphs) {
    header_ = saved.header.value_or(stored::Header());
    if (header_.next_id() <= saved.largest_id || header_.next_id() > limits::kLargestId ||
        !IsWithin(header_.last_task_id(), limits::kLargestTaskId)) {
      return absl::DataLossError("its header is missing or does not fit the records");
    }
    context_.next_id = header_.next_id();
    FL_RETURN_IF_ERROR(CheckRoster(saved));
  }
  last_tick_ = last_trainer_seen_ = now;

  if (!datasets_.Restore(saved.datasets, records))
    return absl::DataLossError("a dataset lacks its graph");
  FL_RETURN_IF_ERROR(
      RestoreEach(saved.jobs, [&](const auto& job) { return jobs_.Restore(job, datasets_, now); }));
  FL_RETURN_IF_ERROR(RestoreEach(saved.members, [&](const auto& member) {
    trainers_.Expect(member.trainer(), now + TrainerTable::kAfterRollCall);
    return jobs_.Restore(member);
  }));
  FL_RETURN_IF_ERROR(RestoreEach(
      saved.workers, [&](const auto& worker) { return workers_.Restore(worker, now); }));
  FL_RETURN_IF_ERROR(
      RestoreEach(saved.epochs, [&](const auto& epoch) { return RestoreEpoch(epoch, now); }));
  std::ranges::stable_sort(saved.tasks, {}, &stored::Task::order);
  FL_RETURN_IF_ERROR(RestoreEach(saved.tasks, [&](const auto& task) { return RestoreTask(task); }));
  FL_RETURN_IF_ERROR(
      RestoreEach(saved.clients, [&](const auto& client) { return RestoreClient(client, now); }));
  if (!RestoreSplits(saved))
    return absl::DataLossError("a record of splits does not fit the others");
  CountSplitsInFlight();
  if (!only_graphs) {
    context_.effects.log.push_back(absl::StrCat(
        "Restored ", saved.datasets.size(), " datasets, ", jobs_.size(), " jobs, ", epochs_.size(),
        " epochs, ", clients_.size(), " trainers and ", workers_.present(), " workers"));
  }
  return absl::OkStatus();
}

Records DispatcherState::TakeChanges() {
  if (!has_changes()) return {};
  header_.set_next_id(context_.next_id);
  header_.set_roster(RosterChecksum(options_.worker_addresses));
  context_.changes.Put("header", "",
                       [this](stored::Record& record) { *record.mutable_header() = header_; });
  return context_.changes.Take();
}

// Shards are places in the roster, so it can change only between epochs. Workers then register
// again.
absl::Status DispatcherState::CheckRoster(SavedState& saved) {
  if (header_.roster() == RosterChecksum(options_.worker_addresses)) return absl::OkStatus();
  if (!std::ranges::all_of(saved.epochs, &stored::Epoch::finished)) {
    return absl::FailedPreconditionError(
        absl::StrCat("worker_addresses is [", absl::StrJoin(options_.worker_addresses, ", "),
                     "], but work_dir holds epochs that began with another list. Give that list "
                     "until they have ended, or choose another work_dir."));
  }
  for (const stored::Worker& worker : std::exchange(saved.workers, {}))
    context_.changes.Erase("worker", worker.info().worker_address());
  for (const stored::Task& task : std::exchange(saved.tasks, {}))
    context_.changes.Erase("task", task.id());
  return absl::OkStatus();
}

bool DispatcherState::RestoreEpoch(const stored::Epoch& saved, absl::Time now) {
  Job* job = jobs_.Find(saved.job_id());
  const bool counts = IsWithin(saved.num_split_sources(), limits::kSplitSources) &&
                      IsWithin(saved.join_round(), JoinVote::kMaxRound) &&
                      IsWithin(saved.join_floor(), saved.join_round()) &&
                      IsWithin(saved.splits_at_risk(), limits::kLargestId) &&
                      IsWithin(saved.stock_splits_counted(), limits::kLargestId);
  if (!counts || job == nullptr || epochs_.contains(saved.id()) ||
      job->epochs.contains(saved.ordinal()))
    return false;
  absl::StatusOr<DatasetUse> dataset = datasets_.Use(job->dataset_key);
  if (!dataset.ok()) return false;
  InsertEpoch(saved, *job, *std::move(dataset)).last_release = now;
  return true;
}

bool DispatcherState::RestoreTask(const stored::Task& saved) {
  const auto epoch = epochs_.find(saved.epoch_id());
  Worker* worker = workers_.Find(saved.worker_address());
  if (epoch == epochs_.end() || worker == nullptr || saved.id() <= 0 ||
      tasks_.contains(saved.id()) || !stored::Task::Stage_IsValid(saved.stage()))
    return false;
  const Task task{&epoch->second, worker, saved.stage(), saved.order(), saved.starting_round()};
  LinkTask(saved.id(), task);
  return !(task.unfinished() && task.epoch->finished()) &&
         (task.stage != stored::Task::PENDING || task.epoch->job->coordinated());
}

bool DispatcherState::RestoreClient(const stored::Client& saved, absl::Time now) {
  const auto epoch = epochs_.find(saved.epoch_id());
  if (epoch == epochs_.end() || clients_.contains(saved.id())) return false;
  const Client client{&epoch->second, saved.heard() ? now : absl::InfiniteFuture(), now,
                      saved.trainer()};
  clients_[saved.id()] = client;
  CountAsReader(client, 1);
  ++epoch->second.holders;
  return true;
}

bool DispatcherState::RestoreSplits(const SavedState& saved) {
  const auto restore = [this](const auto& record) {
    return DatasetOfSplits(record.epoch_id()) != nullptr &&
           epochs_.at(record.epoch_id()).splits->Restore(record);
  };
  return std::ranges::all_of(saved.sources, restore) &&
         std::ranges::all_of(saved.task_leases, restore) &&
         std::ranges::all_of(saved.leases, restore) &&
         std::ranges::all_of(epochs_, [](const auto& entry) {
           return entry.second.splits == nullptr || entry.second.splits->IsConsistent();
         });
}

// A stock worker cannot ask again for a split whose reply went down with the last dispatcher. Each
// of its tasks asks for one at a time from each source.
void DispatcherState::CountSplitsInFlight() {
  for (auto& [epoch_id, epoch] : epochs_) {
    if (epoch.splits == nullptr || epoch.splits->dealt_to_stock() == 0) continue;
    const int64_t at_risk =
        epoch.record.num_split_sources() * std::ranges::count_if(epoch.tasks, [this](int64_t id) {
          return tasks_.at(id).unfinished() && !tasks_.at(id).worker->record.is_feedline();
        });
    AddLoss(epoch, at_risk, "The dispatcher restarted", "those on their way to stock workers");
  }
}

void DispatcherState::Save(const Epoch& epoch) {
  context_.changes.Put("iteration", epoch.id(), [&epoch](stored::Record& record) {
    *record.mutable_epoch() = epoch.record;
  });
}

void DispatcherState::SaveTask(int64_t task_id) {
  context_.changes.Put("task", task_id, [this, task_id](stored::Record& record) {
    const Task& task = tasks_.at(task_id);
    stored::Task& saved = *record.mutable_task();
    saved.set_id(task_id);
    saved.set_epoch_id(task.epoch->id());
    saved.set_worker_address(task.worker->address());
    saved.set_stage(task.stage);
    saved.set_order(task.order);
    saved.set_starting_round(task.starting_round);
  });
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
