#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/time/time.h"
#include "feedline/callback.h"
#include "feedline/clock.h"

struct uv_loop_s;  // NOLINT(readability-identifier-naming): libuv's uv_loop_t.

namespace feedline {

// Runs callbacks one at a time, on the thread of a libuv loop. State that belongs to a loop needs
// no lock: others Post to it.
//
// Every method is thread-safe. Callbacks must not block. Each one either runs on the loop or, once
// the loop has stopped, is destroyed unrun.
class EventLoop {
 public:
  class Timer;

  // Makes a loop that runs on a new thread of this name, with a libuv loop of its own.
  explicit EventLoop(std::string name, Clock& clock = SystemClock());

  // Makes a loop that runs on your libuv `loop`, and starts no thread. Create it on the thread that
  // calls uv_run. It keeps uv_run going until Stop. After Stop, run `loop` once more before you
  // close it.
  explicit EventLoop(uv_loop_s* loop, Clock& clock = SystemClock());

  EventLoop(const EventLoop&) = delete;
  EventLoop& operator=(const EventLoop&) = delete;
  // Stops the loop.
  ~EventLoop();

  // Runs `callback` in a later turn: after earlier posts, and after the timers that are due now.
  void Post(Callback callback);

  // Runs `callback` once `delay` has passed, rounded up to a millisecond.
  void PostAfter(absl::Duration delay, Callback callback);

  // Like PostAfter, but destroying the returned timer cancels the callback.
  [[nodiscard]] Timer StartTimer(absl::Duration delay, Callback callback);

  // Posts `callback`, and waits until it has run or been dropped. If you call it on the loop's own
  // thread, it runs the loop's pending callbacks itself.
  void RunAndWait(Callback callback);

  // Runs what is already posted, and drops the timers. If the loop has a thread of its own, Stop
  // joins that thread, so you must not call it from there.
  void Stop();

  // Returns the libuv loop, so that you can add handles of your own. Use it only on the loop's
  // thread. If this object made the libuv loop, close your handles before Stop.
  uv_loop_s* uv_loop();

  // Whether this is the loop's thread.
  bool IsCurrent() const;

  Clock& clock() const { return clock_; }
  absl::Time Now() const { return clock_.Now(); }

 private:
  friend class LoopSharing;
  class Core;
  // Orders timers by their deadline, and then by when they were created.
  using TimerKey = std::pair<absl::Time, uint64_t>;

  EventLoop(Clock& clock, std::shared_ptr<Core> shared);
  void CancelTimer(TimerKey key);

  Clock& clock_;
  const std::shared_ptr<Core> core_;
  const bool is_guest_ = false;
  // Guarded by the core's lock.
  bool stopped_ = false;
};

// A pending callback from StartTimer, which is cancelled when the timer is destroyed or
// overwritten. If that happens on the loop's thread, the callback is sure not to run. On another
// thread, it may already be running. A timer must not outlive its loop.
class EventLoop::Timer {
 public:
  Timer() = default;
  Timer(Timer&& other) noexcept
      : loop_(std::exchange(other.loop_, nullptr)), key_(std::move(other.key_)) {}
  Timer& operator=(Timer other) noexcept {
    std::swap(loop_, other.loop_);
    std::swap(key_, other.key_);
    return *this;
  }
  ~Timer() {
    if (loop_ != nullptr) loop_->CancelTimer(key_);
  }

 private:
  friend class EventLoop;
  Timer(EventLoop* loop, TimerKey key) : loop_(loop), key_(std::move(key)) {}

  EventLoop* loop_ = nullptr;
  TimerKey key_;
};

}  // namespace feedline
