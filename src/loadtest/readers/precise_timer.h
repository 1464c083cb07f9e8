#pragma once

#include <functional>

#include "absl/time/time.h"
#include "feedline/event_loop.h"

namespace feedline {

// A timer that is accurate to microseconds. The loop's own timers are up to a millisecond late,
// which an open loop would report as latency. Created, used and destroyed on `loop`.
class PreciseTimer {
 public:
  PreciseTimer(EventLoop& loop, std::function<void()> on_due);
  PreciseTimer(const PreciseTimer&) = delete;
  PreciseTimer& operator=(const PreciseTimer&) = delete;
  ~PreciseTimer();

  // Takes the place of any earlier delay, and is positive.
  void Start(absl::Duration delay);

 private:
  struct Handle;
  // Deletes itself once libuv has closed it.
  Handle* const handle_;
};

}  // namespace feedline
