#include "feedline/loop_group.h"

#include <algorithm>

#include "reactor/loop/loop_sharing.h"

namespace feedline {

LoopGroup::LoopGroup(const std::string& name, size_t size, Clock& clock, EventLoop* host) {
  for (size_t i = 0; i < std::max<size_t>(size, 1); ++i) {
    loops_.push_back(host != nullptr
                         ? LoopSharing::NewGuest(*host)
                         : std::make_unique<EventLoop>(name + std::to_string(i), clock));
  }
}

void LoopGroup::AwaitPosted() {
  for (const auto& loop : loops_) loop->RunAndWait([] {});
}

void LoopGroup::Stop() {
  for (const auto& loop : loops_) loop->Stop();
}

}  // namespace feedline
