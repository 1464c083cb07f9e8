#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/tensorflow/tracer.h"
#include "feedline/blocking_pool.h"
#include "feedline/event_loop.h"
#include "feedline/mutex.h"
#include "feedline/service.h"
#include "reactor/trace/span_recording.h"
#include "services/profiler/methods.h"

namespace feedline {

// One recording of the whole process, and the Profile calls that wait for it. A client may ask
// several servers of one process at once, so calls of one session share it and get the same trace.
//
// A timer drives it, and whatever blocks is a short job on the pool. Thread-safe.
class Capture : public std::enable_shared_from_this<Capture> {
 public:
  static constexpr size_t kMaxSpans = 500'000;
  static constexpr size_t kMaxTensorFlowEvents = 250'000;
  static constexpr size_t kMaxCallers = 10'000;

  struct Plan {
    std::string session;
    absl::Duration delay;
    absl::Duration duration;
    // 0 leaves TensorFlow's events out.
    int tracer_level = 0;
  };

  // Adds `call` to the process's capture, and starts one if there is none. If the running capture
  // has another plan, it refuses the call and returns null. `loop` and `pool` must keep running
  // until End has returned.
  static std::shared_ptr<Capture> Join(const Plan& plan, Call<wire::ProfileResponse> call,
                                       EventLoop& loop, BlockingPool& pool);

  // Ends the process's capture if it belongs to `session`. Otherwise it does nothing, and does not
  // remember the name.
  static void Terminate(std::string_view session);

  // For Join.
  Capture(Plan plan, EventLoop& loop, BlockingPool& pool);

  // Stops recording. The calls soon get what there is.
  void End();

 private:
  using Calls = std::vector<Call<wire::ProfileResponse>>;

  // The capture that is under way in this process, if there is one.
  static std::weak_ptr<Capture>& Current() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Status Admit(const Plan& plan) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These run on the pool.
  void StartOrLimitTracer();
  void Answer(Calls calls, std::unique_ptr<SpanRecording> recording);
  wire::ProfileResponse Collect(std::unique_ptr<SpanRecording> recording, bool wanted);

  const Plan plan_;
  EventLoop& loop_;
  BlockingPool& pool_;

  // All captures share this lock.
  static Mutex mutex_;
  // Once this is set, the capture leaves the loop and the pool alone.
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  bool tracer_job_posted_ ABSL_GUARDED_BY(mutex_) = false;
  // When to begin, and from then on when to end.
  absl::Time next_step_at_ ABSL_GUARDED_BY(mutex_);
  EventLoop::Timer timer_ ABSL_GUARDED_BY(mutex_);
  Calls calls_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<SpanRecording> spans_ ABSL_GUARDED_BY(mutex_);

  Mutex tracer_mutex_;
  bool may_start_tracer_ ABSL_GUARDED_BY(tracer_mutex_) = true;
  bool tracer_was_busy_ ABSL_GUARDED_BY(tracer_mutex_) = false;
  std::unique_ptr<TensorFlowTracer> tracer_ ABSL_GUARDED_BY(tracer_mutex_);
};

}  // namespace feedline
