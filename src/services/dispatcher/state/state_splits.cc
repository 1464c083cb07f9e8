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

absl::Status CheckSplitRequest(const stored::Iteration& iteration, int64_t source, int64_t pass) {
  if (source < 0 || source >= iteration.num_split_sources()) {
    return absl::InvalidArgumentError(
        absl::StrCat("split_provider_index is ", source, ", but iteration ", iteration.id(),
                     " has ", iteration.num_split_sources(), " split providers, numbered from 0."));
  }
  if (pass < 0 || pass == std::numeric_limits<int64_t>::max()) {
    return absl::InvalidArgumentError(
        absl::StrCat("repetition is ", pass, ", but must count passes over the source from 0."));
  }
  return absl::OkStatus();
}

absl::Status NotDynamic(int64_t iteration_id) {
  return absl::FailedPreconditionError(
      absl::StrCat("Cannot get split for iteration ", iteration_id,
                   ", since it is not a distributed_epoch iteration. Use DYNAMIC sharding."));
}

}  // namespace

void DispatcherState::GetSplit(const wire::GetSplitRequest& request, Ticket ticket,
                               absl::Time now) {
  const auto found = iterations_.find(request.iteration_id());
  absl::Status status;
  if (found != iterations_.end() && !found->second.job->dynamic()) {
    status = NotDynamic(request.iteration_id());
  } else if (found == iterations_.end()) {
    status = UnknownId("Iteration id not found: ", request.iteration_id(), "It has ended.");
  } else {
    status = CheckSplitRequest(found->second.record, request.split_provider_index(),
                               request.repetition());
  }
  if (!status.ok()) {
    books_.effects.split_answers.push_back({ticket.number, status});
    return;
  }
  // A stock worker goes on asking after its task has ended, and would pass an error to a late
  // reader.
  if (found->second.finished()) {
    books_.effects.split_answers.push_back({ticket.number, wire::LeaseSplitsResponse()});
    return;
  }
  found->second.splits->Ask({ticket.number, std::move(ticket.cancel),
                             request.split_provider_index(), request.repetition()},
                            now);
  NoteForecast(found->second);
}

void DispatcherState::TakeBackSplit(const wire::GetSplitRequest& request, Split split,
                                    absl::Time now) {
  if (DatasetOfSplits(request.iteration_id()) == nullptr) return;
  iterations_.at(request.iteration_id())
      .splits->TakeBack(request.split_provider_index(), std::move(split), now);
}

void DispatcherState::LeaseSplits(const wire::LeaseSplitsRequest& request, Ticket ticket,
                                  absl::Time now) {
  const int64_t id = request.task_id();
  const Task* task = FindOwnTask(id, request.worker_uid());
  if (task == nullptr) {
    books_.effects.split_answers.push_back({ticket.number, RevokedLease()});
    return;
  }
  Iteration& iteration = *task->iteration;
  absl::Status status = iteration.job->dynamic()
                            ? CheckSplitRequest(iteration.record, request.source(), request.pass())
                            : NotDynamic(iteration.id());
  if (request.count() < 1)
    status.Update(absl::InvalidArgumentError(
        absl::StrCat("count is ", request.count(), ", but must be at least 1.")));
  if (task->worker->absent())
    status.Update(absl::UnavailableError("The worker is presumed dead until its next heartbeat."));
  if (!status.ok()) {
    books_.effects.split_answers.push_back({ticket.number, status});
    return;
  }
  iteration.splits->NoteServed(id, request.elements_served());
  // Such a task keeps its id through a restart, so its splits could not be taken back safely.
  if (iteration.job->coordinated()) iteration.splits->Expose(id);
  // With batches, the sources of a zip would run out on different workers, and strand the rest.
  const int64_t most = iteration.record.num_split_sources() == 1 ? limits::kLeaseSplits : 1;
  iteration.splits->Ask(
      {.ticket = ticket.number,
       .cancel = std::move(ticket.cancel),
       .source = request.source(),
       .pass = request.pass(),
       .task_id = id,
       .previous_lease = request.previous_lease(),
       .count = std::min(request.count(), most),
       .sharers = static_cast<int64_t>(iteration.unfinished_tasks - iteration.suspended_tasks)},
      now);
  NoteForecast(iteration);
}

const RegisteredDataset* DispatcherState::DatasetOfSplits(int64_t iteration_id) const {
  const auto found = iterations_.find(iteration_id);
  return found == iterations_.end() || found->second.splits == nullptr
             ? nullptr
             : found->second.job->dataset.get();
}

void DispatcherState::OnFetched(int64_t iteration_id, int64_t source, SplitDealer::Fetched part,
                                absl::Time now) {
  if (DatasetOfSplits(iteration_id) == nullptr) return;
  Iteration& iteration = iterations_.at(iteration_id);
  iteration.splits->OnFetched(source, std::move(part), now);
  NoteForecast(iteration);
}

void DispatcherState::NoteForecast(Iteration& iteration) {
  if (const auto end = iteration.splits->TakeForecast())
    iteration.end_watch.ExpectFromProgress(*end);
}

// The dispatcher cannot see how a pipeline turns splits into elements, so this is an upper bound.
void DispatcherState::CountLoss(int64_t task_id, std::string_view cause) {
  const Task& task = tasks_.at(task_id);
  Iteration& iteration = *task.iteration;
  stored::Iteration& record = iteration.record;
  const std::string who = absl::StrCat("Worker ", task.worker->address(), " ", cause);
  if (iteration.splits == nullptr) {
    const bool unsharded =
        iteration.job->sharding() == wire::ProcessingModeDef::OFF && !iteration.job->coordinated();
    if (unsharded && !task.worker->takes_tasks())
      books_.effects.warnings.push_back(
          absl::StrCat(who, ", so the rest of its copy of ", iteration.Name(), " may be lost"));
    return;
  }
  if (!task.worker->record.is_feedline()) {
    record.set_stock_task_lost(true);
    Save(iteration);
    CountStockLoss(iteration, who);
    return;
  }
  const bool one_to_one = iteration.splits->sole_source_size() ==
                          iteration.job->dataset->record.metadata().cardinality();
  AddLoss(iteration,
          iteration.splits->CountAtRisk(
              task_id, one_to_one ? std::optional<int64_t>(iteration.holders) : std::nullopt),
          who,
          one_to_one ? "those that it took and is not known to have served"
                     : "all that it took, since any may still have been in its pipeline");
}

void DispatcherState::CountStockLoss(Iteration& iteration, std::string_view cause) {
  const int64_t uncounted = std::max<int64_t>(
      iteration.splits->dealt_to_stock() - iteration.record.stock_splits_counted(), 0);
  iteration.record.set_stock_splits_counted(iteration.record.stock_splits_counted() + uncounted);
  AddLoss(iteration, uncounted, cause,
          "all that stock workers took, since they do not say which of them is asking");
}

void DispatcherState::AddLoss(Iteration& iteration, int64_t splits, std::string_view cause,
                              std::string_view basis) {
  if (splits == 0) return;
  books_.splits.lost += splits;
  iteration.record.set_splits_at_risk(iteration.record.splits_at_risk() + splits);
  Save(iteration);
  books_.effects.warnings.push_back(absl::StrCat(cause, ", so up to ", splits, " splits of ",
                                                 iteration.Name(), " may be lost (", basis, ")"));
}

}  // namespace feedline
