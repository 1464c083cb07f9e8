#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "absl/time/time.h"

namespace feedline {

// A source of monotonic time, from an arbitrary origin. Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;

  virtual absl::Time Now() const = 0;

  // Runs `on_jump` whenever this clock jumps ahead, until Unwatch(watcher) returns. The system's
  // clock never jumps.
  virtual void Watch(const void* /*watcher*/, const std::function<void()>& /*on_jump*/) {}
  virtual void Unwatch(const void* /*watcher*/) {}
};

// Returns the real monotonic clock, which lives as long as the process.
Clock& SystemClock();

// A clock for tests, which moves only when told to. It must outlive the loops that use it.
class FakeClock final : public Clock {
 public:
  absl::Time Now() const override;
  void Watch(const void* watcher, const std::function<void()>& on_jump) override;
  void Unwatch(const void* watcher) override;

  // Moves the time on, and wakes the loops. It does not wait for their timers to run. To wait, call
  // EventLoop::RunAndWait.
  void Advance(absl::Duration duration);

 private:
  mutable std::mutex time_mutex_;
  absl::Time now_;

  // This is separate from time_mutex_, so that a watcher may take locks under which Now is called.
  std::mutex watchers_mutex_;
  std::map<const void*, std::function<void()>> watchers_;
};

}  // namespace feedline
