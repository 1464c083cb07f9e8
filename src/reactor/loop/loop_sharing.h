#pragma once

#include <memory>

#include "absl/functional/function_ref.h"
#include "feedline/event_loop.h"

namespace feedline {

// What a server needs to run on a loop that is not its own.
class LoopSharing {
 public:
  // A loop that takes its turns in `host`'s, and can be stopped by itself. It stops with `host` at
  // the latest, and may outlive it.
  static std::unique_ptr<EventLoop> NewGuest(EventLoop& host);

  // Runs `wait`, which may wait for the callbacks of `loop` or its guests. If this is that loop's
  // thread, `wait` gets another, and this one runs the callbacks. `loop` may be null.
  static void KeepTurningDuring(EventLoop* loop, absl::FunctionRef<void()> wait);

  // Takes one turn of a loop that belongs to this thread, without running libuv. Returns how long
  // the loop would then sleep, so that a simulation can move its clock on by that much.
  static absl::Duration TakeTurn(EventLoop& loop);
};

}  // namespace feedline
