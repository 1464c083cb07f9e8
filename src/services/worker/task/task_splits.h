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
#include "feedline/wire/extension.pb.h"
#include "services/worker/production/task_meter.h"
#include "services/worker/runtime/runtime.h"
#include "services/worker/task/split_lease.h"

namespace feedline {

// Gets one task's splits from the dispatcher: in leases from Feedline's, and one by one from
// TensorFlow's. Thread-safe. Create it with std::make_shared.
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

  // A repeat answers the end of its input by starting over, so a drain must know when to stop
  // waiting for it. `size` is the pipeline's.
  void ExpectSize(int64_t size);

  // Blocks until the dispatcher knows that elements may reach trainers.
  absl::Status AskToServe();

  // Makes the input end early, and gives back what has not begun.
  void Drain();

  // Gives back what a pipeline that has ended did not use.
  void GiveBackUnused();

  // Ends the leasing, and describes it for the task's last report.
  wire::TaskReport Surrender(wire::TaskReport::Event event);

  // Whether a drain left several sources part-way and out of step, so that a zip may have dropped a
  // row.
  bool ended_uneven();
  Withheld withheld();
  int64_t taken() const { return taken_; }

 private:
  class Source;
  using Next = absl::StatusOr<std::optional<Split>>;

  struct SourceState {
    // Guards nothing, but lets one thread at a time ask for this source's splits. It is taken
    // before mutex_, which guards the other members.
    Mutex turn;
    SplitLease lease;
    int64_t pass = 0;
    // In this pass, counting one that is being asked for.
    int64_t wanted = 0;
    // The dispatcher said that this pass is over.
    bool pass_ended = false;
    // That was its last answer, in any pass. A finite repeat starts over even after its last.
    bool ran_dry = false;
  };

  Next NextSplit(size_t index);
  Next Withhold(const SourceState& source) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Next FetchOne(size_t index);
  Next FetchLease(size_t index);
  bool MayFetch(const SourceState& source) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NextPass(size_t index);
  void Cancel();
  absl::Status Revoked() const;
  wire::TaskReport NewReport(wire::TaskReport::Event event) const;

  const std::shared_ptr<WorkerRuntime> runtime_;
  const std::shared_ptr<const wire::TaskDef> task_;
  const Hooks hooks_;
  std::stop_source cancelled_;
  // Signalled with mutex_ free, after leasing_ is cleared.
  std::stop_source lease_calls_;
  std::atomic<int64_t> taken_ = 0;

  Mutex mutex_;
  std::deque<SourceState> sources_ ABSL_GUARDED_BY(mutex_);
  Withheld withheld_ ABSL_GUARDED_BY(mutex_);
  bool leasing_ ABSL_GUARDED_BY(mutex_) = true;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  // While draining, how many splits of the pass the furthest source has taken.
  int64_t last_row_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t empty_passes_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t most_empty_passes_ ABSL_GUARDED_BY(mutex_) = INT64_MAX;
};

}  // namespace feedline
