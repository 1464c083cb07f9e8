#include "services/worker/task/task_splits.h"

#include <utility>

#include "reactor/macros.h"
#include "services/worker/runtime/dispatcher_calls.h"
#include "transfer/methods.h"

namespace feedline {
namespace {

// How many passes with nothing in them show that a pipeline will never end, by what it says of its
// size.
constexpr int64_t kEmptyPassesIfEndless = 100;
constexpr int64_t kEmptyPassesIfUnknown = 10'000;

}  // namespace

class TaskSplits::Source final : public SplitSource {
 public:
  Source(std::shared_ptr<TaskSplits> splits, size_t index, const std::stop_token& stop)
      : splits_(std::move(splits)),
        index_(index),
        on_stop_(stop, [this] { splits_->cancelled_.request_stop(); }) {}

  absl::StatusOr<std::optional<Split>> Next() override { return splits_->NextSplit(index_); }

  absl::Status Reset() override {
    splits_->NextPass(index_);
    return absl::OkStatus();
  }

  void Cancel() override { splits_->cancelled_.request_stop(); }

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

void TaskSplits::Drain() {
  MutexLock lock(mutex_);
  draining_ = true;
}

TaskSplits::Next TaskSplits::NextSplit(size_t index) {
  MutexLock lock(mutex_);
  SourceState& source = sources_[index];
  lock.unlock();
  MutexLock turn(source.turn);
  lock.lock();
  if (cancelled()) return absl::CancelledError("The task was cancelled.");
  if (draining_) return Withhold(source);
  wire::GetSplitRequest request;
  request.set_iteration_id(task_->iteration_id());
  request.set_repetition(source.pass);
  request.set_split_provider_index(static_cast<int64_t>(index));
  request.set_splits_received(source.received);
  lock.unlock();
  FL_ASSIGN_OR_RETURN(wire::GetSplitResponse response, Fetch(std::move(request)));
  lock.lock();
  source.pass_ended = response.end_of_splits();
  if (source.pass_ended) return std::nullopt;
  ++source.received;
  ++taken_;
  return std::move(*response.mutable_split());
}

TaskSplits::Next TaskSplits::Withhold(const SourceState& source) {
  if (!source.pass_ended) withheld_.by_drain = true;
  if (empty_passes_ <= most_empty_passes_) return std::nullopt;
  withheld_.by_failing = true;
  // The one code that ignore_errors passes on.
  return absl::CancelledError("The worker is draining.");
}

absl::StatusOr<wire::GetSplitResponse> TaskSplits::Fetch(wire::GetSplitRequest request) {
  const TaskMeter::Wait wait = hooks_.meter->WaitForSplits();
  // No attempt has a deadline, since the split in the reply that it gave up on would be lost.
  if (!task_->from_feedline())
    return AskDispatcher(*runtime_, methods::kGetSplit, request,
                         {.cancel = cancelled_.get_token()});
  request.set_task_id(task_->task_id());
  request.set_worker_uid(runtime_->uid);
  absl::StatusOr<wire::GetSplitResponse> response =
      AskDispatcher(*runtime_, methods::kGetSplit, request,
                    RepeatableCall(*runtime_, hooks_.on_stalled, cancelled_.get_token()));
  if (!response.ok() || !response->revoked()) return response;
  hooks_.on_revoked();
  cancelled_.request_stop();
  return absl::CancelledError("The dispatcher has taken the task away.");
}

void TaskSplits::NextPass(size_t index) {
  MutexLock lock(mutex_);
  SourceState& source = sources_[index];
  ++source.pass;
  source.pass_ended = false;
  if (draining_) ++empty_passes_;
}

TaskSplits::Withheld TaskSplits::withheld() {
  MutexLock lock(mutex_);
  return withheld_;
}

}  // namespace feedline
