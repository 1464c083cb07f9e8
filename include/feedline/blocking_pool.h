#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "feedline/callback.h"

namespace feedline {

// Threads for work that blocks. A job that finds no idle thread gets a new one, so stuck jobs
// starve no others, and an idle pool holds no threads. Thread-safe.
class BlockingPool {
 public:
  struct Options {
    std::string name = "fl-pool";
    // The most threads to run. Further jobs wait, in the order of their arrival.
    size_t max_threads = 4096;
    size_t max_threads_per_group = 1024;
    absl::Duration idle_timeout = absl::Seconds(10);
  };

  explicit BlockingPool(Options options);
  BlockingPool(const BlockingPool&) = delete;
  BlockingPool& operator=(const BlockingPool&) = delete;
  // Stops the pool, without a time limit unless Stop was called first.
  ~BlockingPool();

  // Runs `job` on one of the pool's threads. After Stop, it destroys `job` without running it.
  void Run(Callback job);

  // Like Run, but the jobs of one `group` may use only a share of the threads. Beyond that share,
  // they wait for each other.
  void RunInGroup(const std::string& group, Callback job);

  // Runs `step` for 0 to `count` - 1, on the calling thread and on up to `helpers` of the pool's.
  // Returns when all are done, even if the pool is full or stopped.
  void ParallelFor(size_t count, size_t helpers, absl::FunctionRef<void(size_t)> step);

  // Waits up to `patience` for the jobs already accepted. Returns how many threads were still busy.
  // Those are abandoned and may outlive the pool, so a job that can hang must own what it touches.
  size_t Stop(absl::Duration patience);

  size_t thread_count() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace feedline
