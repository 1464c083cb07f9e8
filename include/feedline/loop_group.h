#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "feedline/clock.h"
#include "feedline/event_loop.h"

namespace feedline {

// A fixed set of loops, over which state is sharded by id. Thread-safe.
class LoopGroup {
 public:
  // Makes `size` loops, or one if `size` is 0. If you give a `host`, they start no threads. They
  // then run their callbacks on that loop, and use its clock.
  LoopGroup(const std::string& name, size_t size, Clock& clock = SystemClock(),
            EventLoop* host = nullptr);

  size_t size() const { return loops_.size(); }

  // Returns the loop for state that is not sharded.
  EventLoop& control() { return *loops_.front(); }

  // Returns the loop that owns `id`. The same id always gives the same loop.
  EventLoop& For(int64_t id) { return *loops_[static_cast<uint64_t>(id) % loops_.size()]; }

  // Blocks until each loop has run all that was posted to it before this call.
  void AwaitPosted();

  // Stops each loop of the group. It does not stop a host loop.
  void Stop();

 private:
  std::vector<std::unique_ptr<EventLoop>> loops_;
};

}  // namespace feedline
