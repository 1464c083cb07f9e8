// The part of DispatcherState that admits requests for splits, and counts those that may be lost.

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/dispatcher/state/dispatcher_state.h"

namespace feedline {
namespace {

absl::Status CheckSplitRequest(const stored::Epoch& epoch, int64_t source, int64_t pass) {
  if (source < 0 || source >= epoch.num_split_sources()) {
    return absl::InvalidArgumentError(
        absl::StrCat("split_provider_index is ", source, ", but iteration ", epoch.id(), " has ",
                     epoch.num_split_sources(), " split providers, numbered from 0."));
  }
  if (pass < 0 || pass == std::numeric_limits<int64_t>::max()) {
    return absl::InvalidArgumentError(
        absl::StrCat("repetition is ", pass, ", but must count passes over the source from 0."));
  }
  return absl::OkStatus();
}

absl::Status NotDynamic(int64_t epoch_id) {
  return absl::FailedPreconditionError(
      absl::StrCat("Cannot get split for iteration ", epoch_id,
                   ", since it is not a distributed_epoch iteration. Use DYNAMIC sharding."));
}

}  // namespace

void DispatcherState::GetSplit(const wire::GetSplitRequest& request, SplitRequestHandle handle,
                               absl::Time now) {
  const auto found = epochs_.find(request.iteration_id());
  absl::Status status;
  if (found != epochs_.end() && !found->second.job->dynamic()) {
    status = NotDynamic(request.iteration_id());
  } else if (found == epochs_.end()) {
    status = UnknownId("Iteration id not found: ", request.iteration_id(), "It has ended.");
  } else {
    status = CheckSplitRequest(found->second.record, request.split_provider_index(),
                               request.repetition());
  }
  if (!status.ok()) {
    context_.effects.split_answers.push_back({handle.id, status});
    return;
  }
  // A stock worker goes on asking after its task has ended, and would pass an error to a late
  // reader.
  if (found->second.finished()) {
    context_.effects.split_answers.push_back({handle.id, wire::LeaseSplitsResponse()});
    return;
  }
  found->second.splits->Ask(
      {handle.id, std::move(handle.cancel), request.split_provider_index(), request.repetition()},
      now);
  NoteForecast(found->second);
}

void DispatcherState::TakeBackSplit(const wire::GetSplitRequest& request, Split split,
                                    absl::Time now) {
  if (DatasetOfSplits(request.iteration_id()) == nullptr) return;
  epochs_.at(request.iteration_id())
      .splits->TakeBack(request.split_provider_index(), std::move(split), now);
}

void DispatcherState::LeaseSplits(const wire::LeaseSplitsRequest& request,
                                  SplitRequestHandle handle, absl::Time now) {
  const int64_t id = request.task_id();
  const Task* task = FindOwnTask(id, request.worker_uid());
  if (task == nullptr) {
    context_.effects.split_answers.push_back({handle.id, RevokedLease()});
    return;
  }
  Epoch& epoch = *task->epoch;
  absl::Status status = epoch.job->dynamic()
                            ? CheckSplitRequest(epoch.record, request.source(), request.pass())
                            : NotDynamic(epoch.id());
  if (request.count() < 1)
    status.Update(absl::InvalidArgumentError(
        absl::StrCat("count is ", request.count(), ", but must be at least 1.")));
  if (task->worker->absent())
    status.Update(absl::UnavailableError("The worker is presumed dead until its next heartbeat."));
  if (!status.ok()) {
    context_.effects.split_answers.push_back({handle.id, status});
    return;
  }
  epoch.splits->NoteServed(id, request.elements_served());
  // Such a task keeps its id through a restart, so its splits could not be taken back safely.
  if (epoch.job->coordinated()) epoch.splits->MarkMayHaveServed(id);
  // With batches, the sources of a zip would run out on different workers, and strand the rest.
  const int64_t most = epoch.record.num_split_sources() == 1 ? limits::kLeaseSplits : 1;
  epoch.splits->Ask(
      {.request_id = handle.id,
       .cancel = std::move(handle.cancel),
       .source = request.source(),
       .pass = request.pass(),
       .task_id = id,
       .previous_lease = request.previous_lease(),
       .count = std::min(request.count(), most),
       .sharers = static_cast<int64_t>(epoch.unfinished_tasks - epoch.suspended_tasks)},
      now);
  NoteForecast(epoch);
}

const RegisteredDataset* DispatcherState::DatasetOfSplits(int64_t epoch_id) const {
  const auto found = epochs_.find(epoch_id);
  return found == epochs_.end() || found->second.splits == nullptr
             ? nullptr
             : found->second.job->dataset.get();
}

void DispatcherState::OnFetched(int64_t epoch_id, int64_t source, SplitDealer::Fetched part,
                                absl::Time now) {
  if (DatasetOfSplits(epoch_id) == nullptr) return;
  Epoch& epoch = epochs_.at(epoch_id);
  epoch.splits->OnFetched(source, std::move(part), now);
  NoteForecast(epoch);
}

void DispatcherState::NoteForecast(Epoch& epoch) {
  if (const auto end = epoch.splits->TakeForecast()) epoch.end_watch.ExpectFromProgress(*end);
}

// The dispatcher cannot see how a pipeline turns splits into elements, so this is an upper bound.
void DispatcherState::CountLoss(int64_t task_id, std::string_view cause) {
  const Task& task = tasks_.at(task_id);
  Epoch& epoch = *task.epoch;
  stored::Epoch& record = epoch.record;
  const std::string who = absl::StrCat("Worker ", task.worker->address(), " ", cause);
  if (epoch.splits == nullptr) {
    const bool unsharded =
        epoch.job->sharding() == wire::ProcessingModeDef::OFF && !epoch.job->coordinated();
    if (unsharded && !task.worker->takes_tasks())
      context_.effects.warnings.push_back(
          absl::StrCat(who, ", so the rest of its copy of ", epoch.Name(), " may be lost"));
    return;
  }
  if (!task.worker->record.is_feedline()) {
    record.set_stock_task_lost(true);
    Save(epoch);
    CountStockLoss(epoch, who);
    return;
  }
  const bool one_to_one =
      epoch.splits->sole_source_size() == epoch.job->dataset->record.metadata().cardinality();
  AddLoss(epoch,
          epoch.splits->CountAtRisk(
              task_id, one_to_one ? std::optional<int64_t>(epoch.holders) : std::nullopt),
          who,
          one_to_one ? "those that it took and is not known to have served"
                     : "all that it took, since any may still have been in its pipeline");
}

void DispatcherState::CountStockLoss(Epoch& epoch, std::string_view cause) {
  const int64_t uncounted =
      std::max<int64_t>(epoch.splits->dealt_to_stock() - epoch.record.stock_splits_counted(), 0);
  epoch.record.set_stock_splits_counted(epoch.record.stock_splits_counted() + uncounted);
  AddLoss(epoch, uncounted, cause,
          "all that stock workers took, since they do not say which of them is asking");
}

void DispatcherState::AddLoss(Epoch& epoch, int64_t splits, std::string_view cause,
                              std::string_view basis) {
  if (splits == 0) return;
  context_.splits.lost += splits;
  epoch.record.set_splits_at_risk(epoch.record.splits_at_risk() + splits);
  Save(epoch);
  context_.effects.warnings.push_back(absl::StrCat(cause, ", so up to ", splits, " splits of ",
                                                   epoch.Name(), " may be lost (", basis, ")"));
}

}  // namespace feedline
