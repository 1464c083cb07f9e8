#pragma once

#include <utility>

#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/dispatcher/policy/epoch_policy.h"
#include "services/dispatcher/splits/split_ledger.h"

namespace feedline {

// Workers ask for splits as they need them, so any worker can do what another has left. This class
// admits their requests to the ledger, and counts the splits that may be lost with a worker.
class DynamicSharding : public EpochPolicy, public SplitService {
 public:
  using EpochPolicy::EpochPolicy;

  TaskFate OnTaskInterrupted(const TaskView& task, Interruption cause, absl::Time now) override {
    using enum Interruption;
    if (cause == kReplaced) return TaskFate::kKeep;
    if (ledger_ == nullptr || (!task.unfinished() && cause != kVotedOut)) return TaskFate::kErase;
    if (cause == kFlushed && task.running()) return TaskFate::kFinish;
    if (cause != kDeclined) CountLoss(task, Explain(task, cause));
    if (cause == kMissing) return TaskFate::kReplay;
    if (cause == kPresumedDead) {
      // Splits that cannot be dealt again stay, so that a worker wrongly presumed dead loses none.
      const bool reclaim = task.worker->record.is_feedline() && !ledger_->MayHaveServed(task.id);
      return reclaim ? TaskFate::kWithdraw : TaskFate::kSuspend;
    }
    ledger_->Release(task.id, /*reclaim=*/true, now);
    return TaskFate::kWithdraw;
  }

  // Clients never go back to a task that has ended, so the survivors need fresh ones.
  NextStep OnIdle() override {
    if (!NeedsMoreTasks()) return NextStep::kFinish;
    record_.set_some_task_ended(false);
    record_.set_some_task_ran_dry(false);
    record_.set_returned_at_renewal(ledger_->returned());
    epoch_.Save(context_.changes);
    if (std::ranges::none_of(workers_.all(), [](auto& one) { return one.second.takes_tasks(); }))
      context_.Warn("Splits of ", epoch_.Name(), " are left, so it waits for a worker");
    return NextStep::kGiveEachWorkerAFreshTask;
  }

  bool WantsExtraTaskOn(const Worker& worker) override {
    return worker.takes_tasks() && epoch_.idle();
  }

  // A task that has taken no split holds nothing, so the epoch is whole without it.
  std::optional<TaskFate> OnTaskUnread(const TaskView& task, absl::Time now) override {
    if (!record_.some_task_ended() || ledger_->HasDealtWith(task.id)) return std::nullopt;
    first_task_ended_ = std::min(first_task_ended_, now);
    // If splits are left, as with `take`, a trainer that is only slow would still get elements.
    const absl::Duration patience = absl::Seconds(record_.some_task_ran_dry() ? 1 : 30);
    if (now - first_task_ended_ < patience) return TaskFate::kKeep;
    context_.Warn(
        "No trainer has read from worker ", task.worker->address(), " in ", epoch_.Name(),
        ", which goes on without it. Nothing is lost. Check that trainers can dial that address");
    return TaskFate::kWithdraw;
  }

  void OnTaskFinished(const TaskView& task, bool reported, absl::Time now) override {
    if (!reported && ledger_->some_pass_ended()) record_.set_some_task_ran_dry(true);
    ledger_->Release(task.id, /*reclaim=*/false, now);
    first_task_ended_ = std::min(first_task_ended_, now);
  }

  void OnTaskErased(const TaskView& task, absl::Time now) override {
    if (ledger_ == nullptr) return;
    ledger_->Release(task.id, /*reclaim=*/true, now);
    // NeedsMoreTasks takes an unchanged count of returned splits to mean that no pipeline wants
    // them. This task may have just returned some, so discard the saved count.
    record_.clear_returned_at_renewal();
    epoch_.Save(context_.changes);
  }

  void OnClosed() override {
    if (ledger_ == nullptr) return;
    if (epoch_.finished()) SumUpLosses();
    std::exchange(ledger_, nullptr)->Close();
    context_.effects.closed_epochs.push_back(epoch_.id());
  }

  bool IsNearEnd() const override { return record_.some_task_ended(); }
  bool MayBeginAgain() const override { return false; }

  void DescribeJob(Survey::Job& job) const override {
    *job.status.mutable_splits() = ledger_->counts();
    job.status.mutable_splits()->set_lost(record_.splits_at_risk());
    if (const std::optional<double> dealt = ledger_->progress()) {
      // Where the last split has been dealt, the dealer is already at the start of the next pass.
      job.status.set_progress(AllDealt() ? 1 : *dealt);
    }
  }

  SplitService* splits() override { return this; }

 private:
  absl::Status GetSplit(const wire::GetSplitRequest& request, SplitRequestHandle handle,
                        absl::Time now) override {
    FL_RETURN_IF_ERROR(CheckRequest(request.split_provider_index(), request.repetition()));
    // A stock worker goes on asking after its task has ended, and would pass an error to a late
    // reader.
    if (epoch_.finished()) {
      context_.AnswerSplits(handle, wire::LeaseSplitsResponse());
    } else {
      ledger_->Ask({std::move(handle), request.split_provider_index(), request.repetition()}, now);
      NoteForecast();
    }
    return absl::OkStatus();
  }

  absl::Status LeaseSplits(const TaskView& task, const wire::LeaseSplitsRequest& request,
                           SplitRequestHandle handle, absl::Time now) override {
    FL_RETURN_IF_ERROR(CheckRequest(request.source(), request.pass()));
    if (request.count() < 1)
      return absl::InvalidArgumentError(
          absl::StrCat("count is ", request.count(), ", but must be at least 1."));
    if (task.worker->absent()) return PresumedDeadError();
    ledger_->NoteServed(task.id, request.elements_served());
    // Such a task keeps its id through a restart, so its splits could not be taken back safely.
    if (epoch_.job->coordinated()) ledger_->MarkMayHaveServed(task.id);
    // With batches, the sources of a zip would run out on different workers, and strand the rest.
    const int64_t most = record_.num_split_sources() == 1 ? limits::kLeaseSplits : 1;
    ledger_->Ask(
        {.handle = std::move(handle),
         .source = request.source(),
         .pass = request.pass(),
         .task_id = task.id,
         .previous_lease = request.previous_lease(),
         .count = std::min(request.count(), most),
         .sharers = static_cast<int64_t>(epoch_.unfinished_tasks - epoch_.suspended_tasks)},
        now);
    NoteForecast();
    return absl::OkStatus();
  }

  void OnReport(const wire::TaskReport& report, absl::Time now) override {
    ledger_->NoteServed(report.task_id(), report.elements_served());
    if (report.event() == wire::TaskReport::ABOUT_TO_SERVE) {
      ledger_->MarkMayHaveServed(report.task_id());
    } else {
      ledger_->StopLeasing(report, now);
    }
  }

  void TakeBack(int64_t source, Split split, absl::Time now) override {
    ledger_->TakeBack(source, std::move(split), now);
  }

  void OnFetched(int64_t source, SplitDealer::Fetched part, absl::Time now) override {
    ledger_->OnFetched(source, std::move(part), now);
    NoteForecast();
  }

  bool Restore(const stored::Record& record) override { return ledger_->Restore(record); }

  // A stock worker cannot ask again for a split whose reply went down with the last dispatcher.
  // Each of its tasks asks for one at a time from each source.
  bool OnRestored(int64_t unfinished_stock_tasks) override {
    if (ledger_->dealt_to_stock() > 0)
      AddLoss(record_.num_split_sources() * unfinished_stock_tasks, "The dispatcher restarted",
              "those on their way to stock workers");
    return ledger_->IsConsistent();
  }

  absl::Status CheckRequest(int64_t source, int64_t pass) const {
    if (source < 0 || source >= record_.num_split_sources()) {
      return absl::InvalidArgumentError(
          absl::StrCat("split_provider_index is ", source, ", but iteration ", epoch_.id(), " has ",
                       record_.num_split_sources(), " split providers, numbered from 0."));
    }
    if (pass >= 0 && pass < INT64_MAX) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("repetition is ", pass, ", but must count passes over the source from 0."));
  }

  void NoteForecast() {
    if (const auto end = ledger_->TakeForecast()) epoch_.end_watch.ExpectFromProgress(*end);
  }

  bool AllDealt() const {
    return !epoch_.job->dataset->traits.may_repeat && ledger_->first_passes_dealt();
  }

  bool NeedsMoreTasks() const {
    const int64_t returned = ledger_->returned();
    // Only a pipeline knows how many passes it makes, or that it stops early, as `take` does. So
    // once one has come to its own end, what is undealt is not wanted.
    if (!record_.some_task_ended()) return returned > 0 || !AllDealt();
    // A zip never asks for the surplus of its longer source.
    const bool left_untouched =
        record_.num_split_sources() > 1 && returned == record_.returned_at_renewal();
    return returned > 0 && record_.some_task_ran_dry() && !left_untouched;
  }

  // The dispatcher cannot see how a pipeline turns splits into elements, so this is an upper bound.
  void CountLoss(const TaskView& task, std::string_view cause) {
    if (!task.worker->record.is_feedline()) {
      record_.set_stock_task_lost(true);
      epoch_.Save(context_.changes);
      CountStockLoss(cause);
    } else if (ledger_->sole_source_size() == epoch_.job->dataset->cardinality()) {
      AddLoss(ledger_->CountAtRisk(task.id, epoch_.holders), cause,
              "those that it took and is not known to have served");
    } else {
      AddLoss(ledger_->CountAtRisk(task.id, std::nullopt), cause,
              "all that it took, since any may still have been in its pipeline");
    }
  }

  void CountStockLoss(std::string_view cause) {
    const int64_t uncounted =
        std::max<int64_t>(ledger_->dealt_to_stock() - record_.stock_splits_counted(), 0);
    record_.set_stock_splits_counted(record_.stock_splits_counted() + uncounted);
    AddLoss(uncounted, cause,
            "all that stock workers took, since they do not say which of them is asking");
  }

  void AddLoss(int64_t splits, std::string_view cause, std::string_view basis) {
    if (splits == 0) return;
    context_.splits.set_lost(context_.splits.lost() + splits);
    record_.set_splits_at_risk(record_.splits_at_risk() + splits);
    epoch_.Save(context_.changes);
    context_.Warn(cause, ", so up to ", splits, " splits of ", epoch_.Name(), " may be lost (",
                  basis, ")");
  }

  void SumUpLosses() {
    if (record_.stock_task_lost()) CountStockLoss("A stock worker lost a task");
    if (ledger_->returned() > 0)
      context_.Log("The pipelines of ", epoch_.Name(), " ended by themselves, without ",
                   ledger_->returned(), " splits that were given back");
    if (const int64_t at_risk = record_.splits_at_risk(); at_risk > 0)
      context_.Warn("Ended ", epoch_.Name(), " with up to ", at_risk, " splits lost in all");
  }

  stored::Epoch& record_ = epoch_.record;
  // This is null once the epoch has finished, and then none of its tasks is unfinished.
  std::unique_ptr<SplitLedger> ledger_ =
      epoch_.finished()
          ? nullptr
          : std::make_unique<SplitLedger>(context_, epoch_.id(), record_.num_split_sources());
  absl::Time first_task_ended_ = absl::InfiniteFuture();
};

}  // namespace feedline
