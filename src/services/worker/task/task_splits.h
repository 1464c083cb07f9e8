#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <stop_token>

#include "feedline/engine.h"
#include "feedline/mutex.h"
#include "feedline/wire/common.pb.h"
#include "feedline/wire/dispatcher.pb.h"
#include "services/worker/production/task_meter.h"
#include "services/worker/runtime/runtime.h"

namespace feedline {

// Gets one task's splits from the dispatcher, one by one. Thread-safe. Create it with
// std::make_shared.
class TaskSplits : public std::enable_shared_from_this<TaskSplits> {
 public:
  // They run on any thread.
  struct Hooks {
    // The dispatcher has taken the task away.
    std::function<void()> on_revoked;
    // The dispatcher has not answered for some seconds. Runs again for each attempt.
    std::function<void()> on_stalled;
    std::shared_ptr<TaskMeter> meter;
  };

  // How splits have been kept from the pipeline.
  struct Withheld {
    // A drain ended its input in the middle of a pass.
    bool by_drain = false;
    // Its input gave an error, since it kept starting over when that was empty.
    bool by_failing = false;
  };

  TaskSplits(std::shared_ptr<WorkerRuntime> runtime, std::shared_ptr<const wire::TaskDef> task,
             Hooks hooks)
      : runtime_(std::move(runtime)), task_(std::move(task)), hooks_(std::move(hooks)) {}

  // For a pipeline. `stop` interrupts their calls for good.
  SplitSources MakeSources(const std::stop_token& stop);

  // Gives the pipeline's size. A repeat starts over whenever its input ends, so a drain uses the
  // size to decide when to stop waiting for the pipeline to end.
  void ExpectSize(int64_t size);

  // Makes the input end early, so that the pipeline gives all that it holds. A split that is on its
  // way still reaches it.
  void Drain();

  Withheld withheld();
  int64_t taken() const { return taken_; }
  bool cancelled() const { return cancelled_.stop_requested(); }

 private:
  class Source;
  using Next = absl::StatusOr<std::optional<Split>>;

  struct SourceState {
    // Guards nothing, but lets one thread at a time ask for this source's splits. It is taken
    // before mutex_, which guards the other members.
    Mutex turn;
    int64_t pass = 0;
    // In all passes.
    int64_t received = 0;
    // The dispatcher said that this pass is over.
    bool pass_ended = false;
  };

  Next NextSplit(size_t index);
  Next Withhold(const SourceState& source) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<wire::GetSplitResponse> Fetch(wire::GetSplitRequest request);
  void NextPass(size_t index);

  const std::shared_ptr<WorkerRuntime> runtime_;
  const std::shared_ptr<const wire::TaskDef> task_;
  const Hooks hooks_;
  std::stop_source cancelled_;
  std::atomic<int64_t> taken_ = 0;

  Mutex mutex_;
  std::deque<SourceState> sources_ ABSL_GUARDED_BY(mutex_);
  Withheld withheld_ ABSL_GUARDED_BY(mutex_);
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  int64_t empty_passes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t most_empty_passes_ ABSL_GUARDED_BY(mutex_) = INT64_MAX;
};

}  // namespace feedline
