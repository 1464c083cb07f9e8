#include "services/worker/task/task_splits.h"

#include <algorithm>
#include <utility>

#include "reactor/macros.h"
#include "services/worker/runtime/dispatcher_calls.h"
#include "transfer/methods.h"

namespace feedline {
namespace {

constexpr int64_t kLongestLag = 1024;
// How many passes with nothing in them show that a pipeline will never end, by what it says of its
// size.
constexpr int64_t kEmptyPassesIfEndless = 100;
constexpr int64_t kEmptyPassesIfUnknown = 10'000;

}  // namespace

class TaskSplits::Source final : public SplitSource {
 public:
  Source(std::shared_ptr<TaskSplits> splits, size_t index, const std::stop_token& stop)
      : splits_(std::move(splits)), index_(index), on_stop_(stop, [this] { splits_->Cancel(); }) {}

  absl::StatusOr<std::optional<Split>> Next() override {
    auto next = splits_->NextSplit(index_);
    if (next.ok() && next->has_value()) ++splits_->taken_;
    return next;
  }

  absl::Status Reset() override {
    splits_->NextPass(index_);
    return absl::OkStatus();
  }

  void Cancel() override { splits_->Cancel(); }

 private:
  const std::shared_ptr<TaskSplits> splits_;
  const size_t index_;
  std::stop_callback<std::function<void()>> on_stop_;
};

SplitSources TaskSplits::MakeSources(const std::stop_token& stop) {
  const auto count = static_cast<size_t>(task_->num_split_providers());
  {
    MutexLock lock(mutex_);
    while (sources_.size() < count) sources_.emplace_back();
  }
  SplitSources sources;
  for (size_t i = 0; i < count; ++i)
    sources.push_back(std::make_unique<Source>(shared_from_this(), i, stop));
  return sources;
}

void TaskSplits::ExpectSize(int64_t size) {
  MutexLock lock(mutex_);
  if (size < 0)
    most_empty_passes_ = size == kEndlessSize ? kEmptyPassesIfEndless : kEmptyPassesIfUnknown;
}

absl::Status TaskSplits::AskToServe() {
  if (!task_->from_feedline()) return absl::OkStatus();
  const TaskMeter::Wait wait = hooks_.meter->WaitForSplits();
  CallOptions options = RepeatableCall(*runtime_, hooks_.on_stalled, cancelled_.get_token());
  // Giving up would drop the element that is waiting.
  options.retry_for = absl::InfiniteDuration();
  FL_ASSIGN_OR_RETURN(
      const auto response,
      AskDispatcher(*runtime_, methods::kReportTask, NewReport(wire::TaskReport::ABOUT_TO_SERVE),
                    std::move(options)));
  return response.revoked() ? Revoked() : absl::OkStatus();
}

void TaskSplits::Drain() {
  {
    MutexLock lock(mutex_);
    draining_ = true;
    for (const SourceState& source : sources_) {
      if (!source.pass_ended) last_row_ = std::max(last_row_, source.wanted);
    }
  }
  // Several sources hold no batches, and may need a few more splits to come out even.
  if (task_->from_feedline() && task_->num_split_providers() == 1) {
    TellDispatcher(*runtime_, methods::kReportTask, Surrender(wire::TaskReport::TAKES_NO_MORE));
  }
}

void TaskSplits::GiveBackUnused() {
  MutexLock lock(mutex_);
  if (std::ranges::all_of(sources_,
                          [](const SourceState& source) { return source.lease.unused() == 0; }))
    return;
  lock.unlock();
  TellDispatcher(*runtime_, methods::kReportTask, Surrender(wire::TaskReport::TAKES_NO_MORE));
}

wire::TaskReport TaskSplits::Surrender(wire::TaskReport::Event event) {
  wire::TaskReport report = NewReport(event);
  MutexLock lock(mutex_);
  leasing_ = false;
  for (SourceState& source : sources_) {
    *report.add_leases() = source.lease.Surrender();
    if (source.ran_dry) report.set_ran_dry(true);
  }
  lock.unlock();
  lease_calls_.request_stop();
  return report;
}

TaskSplits::Next TaskSplits::NextSplit(size_t index) {
  MutexLock lock(mutex_);
  SourceState& source = sources_[index];
  lock.unlock();
  MutexLock turn(source.turn);
  lock.lock();
  if (cancelled_.stop_requested()) return absl::CancelledError("The task was cancelled.");
  if (std::optional<Split> split = source.lease.Take()) return split;
  if (!MayFetch(source)) return Withhold(source);
  ++source.wanted;
  lock.unlock();
  const TaskMeter::Wait wait = hooks_.meter->WaitForSplits();
  return task_->from_feedline() ? FetchLease(index) : FetchOne(index);
}

// A zip drops a row that any source lacks, so a drain lets the others catch up with the furthest.
bool TaskSplits::MayFetch(const SourceState& source) const {
  if (!leasing_ || !draining_) return leasing_;
  // One that lags far is not in step with it: it is batched otherwise, or comes later in a
  // concatenation.
  const int64_t lag = last_row_ - source.wanted;
  return lag > 0 && lag <= std::clamp<int64_t>(source.wanted / 2, 1, kLongestLag);
}

TaskSplits::Next TaskSplits::Withhold(const SourceState& source) {
  if (draining_ && !source.pass_ended) withheld_.by_drain = true;
  if (empty_passes_ <= most_empty_passes_) return std::nullopt;
  withheld_.by_failing = true;
  // The one code that ignore_errors passes on.
  return absl::CancelledError("The worker is draining.");
}

// No attempt has a deadline: a repeated GetSplit would lose the split in the reply it gave up on.
TaskSplits::Next TaskSplits::FetchOne(size_t index) {
  MutexLock lock(mutex_);
  SourceState& source = sources_[index];
  wire::GetSplitRequest request;
  request.set_iteration_id(task_->iteration_id());
  request.set_repetition(source.pass);
  request.set_split_provider_index(static_cast<int64_t>(index));
  lock.unlock();
  auto response =
      AskDispatcher(*runtime_, methods::kGetSplit, request, {.cancel = cancelled_.get_token()});
  lock.lock();
  FL_RETURN_IF_ERROR(response.status());
  source.ran_dry = source.pass_ended = response->end_of_splits();
  if (source.ran_dry) return std::nullopt;
  return std::move(*response->mutable_split());
}

TaskSplits::Next TaskSplits::FetchLease(size_t index) {
  MutexLock lock(mutex_);
  SourceState& source = sources_[index];
  wire::LeaseSplitsRequest request;
  request.set_task_id(task_->task_id());
  request.set_worker_uid(runtime_->uid);
  request.set_source(static_cast<int64_t>(index));
  request.set_pass(source.pass);
  request.set_elements_served(hooks_.meter->served());
  source.lease.AskForNext(request, runtime_->options.clock->Now());
  lock.unlock();
  absl::StatusOr<wire::LeaseSplitsResponse> lease =
      AskDispatcher(*runtime_, methods::kLeaseSplits, request,
                    RepeatableCall(*runtime_, hooks_.on_stalled, lease_calls_.get_token()));
  lock.lock();
  // The report has told the dispatcher that this lease never arrived.
  if (!leasing_) return Withhold(source);
  if (!lease.ok()) return lease.status();
  if (lease->revoked()) {
    lock.unlock();
    return Revoked();
  }
  source.ran_dry = source.pass_ended = lease->splits().empty();
  if (!source.ran_dry) source.lease.OnGranted(*std::move(lease), runtime_->options.clock->Now());
  return source.lease.Take();
}

void TaskSplits::NextPass(size_t index) {
  MutexLock lock(mutex_);
  SourceState& source = sources_[index];
  source.lease.DropRest();
  ++source.pass;
  source.wanted = 0;
  source.pass_ended = false;
  last_row_ = 0;
  if (draining_ || !leasing_) ++empty_passes_;
}

void TaskSplits::Cancel() {
  cancelled_.request_stop();
  lease_calls_.request_stop();
}

absl::Status TaskSplits::Revoked() const {
  hooks_.on_revoked();
  return absl::CancelledError("The dispatcher has taken the task away.");
}

TaskSplits::Withheld TaskSplits::withheld() {
  MutexLock lock(mutex_);
  return withheld_;
}

bool TaskSplits::ended_uneven() {
  MutexLock lock(mutex_);
  return std::ranges::any_of(sources_, [last_row = last_row_](const SourceState& source) {
    return source.wanted > 0 && source.wanted < last_row && !source.pass_ended;
  });
}

wire::TaskReport TaskSplits::NewReport(wire::TaskReport::Event event) const {
  wire::TaskReport report;
  report.set_task_id(task_->task_id());
  report.set_worker_uid(runtime_->uid);
  report.set_event(event);
  report.set_elements_served(hooks_.meter->served());
  return report;
}

}  // namespace feedline
