#pragma once

#include <deque>
#include <memory>
#include <utility>

#include "feedline/blocking_pool.h"
#include "feedline/mutex.h"

namespace feedline {

// Runs jobs on a pool one at a time, in order. It holds no thread while it has no job. Jobs that it
// has accepted still run after it is destroyed. Thread-safe.
class SerialExecutor {
 public:
  void Run(BlockingPool& pool, Callback job) {
    MutexLock lock(state_->mutex);
    state_->jobs.push_back(std::move(job));
    if (std::exchange(state_->running, true)) return;
    lock.unlock();
    pool.Run([state = state_] {
      while (Callback next = state->Take()) std::move(next)();
    });
  }

  size_t waiting() const {
    MutexLock lock(state_->mutex);
    return state_->jobs.size();
  }

 private:
  struct State {
    Callback Take() {
      MutexLock lock(mutex);
      running = !jobs.empty();
      if (!running) return nullptr;
      Callback job = std::move(jobs.front());
      jobs.pop_front();
      return job;
    }

    Mutex mutex;
    std::deque<Callback> jobs ABSL_GUARDED_BY(mutex);
    bool running ABSL_GUARDED_BY(mutex) = false;
  };

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace feedline
