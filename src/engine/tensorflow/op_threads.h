#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "feedline/mutex.h"
#include "tensorflow/core/platform/threadpool.h"

namespace feedline {

// Runs one pipeline's ops. TensorFlow would give each pipeline a thread for every core, for its
// whole life. This uses the same kind of pool, but makes it on demand and drops it after some idle
// seconds. Pipelines do not share a pool, since one stuck op would starve the others. Thread-safe.
class OpThreads {
 public:
  OpThreads();
  OpThreads(const OpThreads&) = delete;
  OpThreads& operator=(const OpThreads&) = delete;
  ~OpThreads();

  void Schedule(std::function<void()> op);

  // Waits until no op is left. Do not call it from an op.
  void Drain();

 private:
  class Sweeper;
  using Pool = std::unique_ptr<tensorflow::thread::ThreadPool>;

  // Returns the pool, for the caller to destroy, if it was not used since the last call.
  Pool TakeIfIdle();
  Pool Take();

  std::atomic<int> unfinished_ = 0;
  Mutex mutex_;
  Pool pool_ ABSL_GUARDED_BY(mutex_);
  bool used_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace feedline
