#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "absl/time/time.h"

namespace feedline {

// Blocks the calling thread for `time`, or until `stop` is signalled.
inline void SleepUnlessStopped(absl::Duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, absl::ToChronoMilliseconds(time),
                                         [] { return false; });
}

}  // namespace feedline
