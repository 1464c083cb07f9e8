#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "feedline/event_loop.h"

namespace feedline {

// The private operations of EventLoop that a server needs in order to run on a host's loop.
class LoopSharing {
 public:
  // Returns a loop that runs its callbacks on `host`, and can be stopped by itself. It stops when
  // `host` does at the latest, and the object may outlive `host`.
  static std::unique_ptr<EventLoop> NewGuest(EventLoop& host);

  // Runs `wait`, which may wait for the callbacks of `loop` or of its guests. If this is that
  // loop's thread, `wait` runs on another thread, while this one runs the callbacks. `loop` may be
  // null.
  static void KeepTurningDuring(EventLoop* loop, absl::FunctionRef<void()> wait);

  // Takes one turn of a loop that belongs to this thread, without running libuv. Returns how long
  // the loop would then sleep, so that a simulation can move its clock on by that much.
  static absl::Duration TakeTurn(EventLoop& loop);
};

}  // namespace feedline
