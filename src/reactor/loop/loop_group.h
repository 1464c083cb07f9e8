#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "feedline/event_loop.h"
#include "reactor/loop/loop_sharing.h"

namespace feedline {

// A fixed set of loops, over which state is sharded by id. Thread-safe.
class LoopGroup {
 public:
  // `size` is at least 1. With a `host`, the loops are its guests, and start no threads.
  LoopGroup(const std::string& name, size_t size, Clock& clock = SystemClock(),
            EventLoop* host = nullptr) {
    for (size_t i = 0; i < size; ++i) {
      loops_.push_back(host != nullptr
                           ? LoopSharing::NewGuest(*host)
                           : std::make_unique<EventLoop>(name + std::to_string(i), clock));
    }
  }

  size_t size() const { return loops_.size(); }

  // The home of state that is not sharded.
  EventLoop& control() { return *loops_.front(); }

  // The same id always maps to the same loop.
  EventLoop& For(int64_t id) { return *loops_[static_cast<uint64_t>(id) % loops_.size()]; }

  // Blocks until each loop has run all that was posted to it before this call.
  void AwaitPosted() {
    for (const auto& loop : loops_) loop->RunAndWait([] {});
  }

  void Stop() {
    for (const auto& loop : loops_) loop->Stop();
  }

 private:
  std::vector<std::unique_ptr<EventLoop>> loops_;
};

}  // namespace feedline
