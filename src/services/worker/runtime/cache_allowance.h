#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <utility>

#include "feedline/mutex.h"

namespace feedline {

// Divides the memory that a worker gives to cross-trainer caches equally among them. Thread-safe.
class CacheAllowance {
 public:
  explicit CacheAllowance(size_t total_bytes) : total_bytes_(total_bytes) {}

  size_t share() const {
    MutexLock lock(mutex_);
    return total_bytes_ / std::max<size_t>(caches_.size(), 1);
  }

  // `on_shrunk` runs whenever another cache joins. It must not call back into this object.
  void Join(const void* cache, std::function<void()> on_shrunk) {
    MutexLock lock(mutex_);
    for (const auto& [other, notify] : caches_) notify();
    caches_[cache] = std::move(on_shrunk);
  }

  void Leave(const void* cache) {
    MutexLock lock(mutex_);
    caches_.erase(cache);
  }

 private:
  const size_t total_bytes_;
  mutable Mutex mutex_;
  std::map<const void*, std::function<void()>> caches_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
