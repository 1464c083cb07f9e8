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
  // Has `size` loops, but at least one. With a `host` they start no threads, and take their turns
  // on that loop, by its clock.
  LoopGroup(const std::string& name, size_t size, Clock& clock = SystemClock(),
            EventLoop* host = nullptr);

  size_t size() const { return loops_.size(); }

  // The home of state that is not sharded.
  EventLoop& control() { return *loops_.front(); }

  // The same id always maps to the same loop.
  EventLoop& For(int64_t id) { return *loops_[static_cast<uint64_t>(id) % loops_.size()]; }

  // Blocks until each loop has run all that was posted to it before this call.
  void AwaitPosted();

  // Stops each loop, but not a host.
  void Stop();

 private:
  std::vector<std::unique_ptr<EventLoop>> loops_;
};

}  // namespace feedline
