#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "feedline/blocking_pool.h"
#include "feedline/loop_group.h"
#include "feedline/mutex.h"
#include "feedline/service.h"

namespace feedline {

class Capture;

// Serves TensorFlow's ProfilerService. Thread-safe.
class Profiler {
 public:
  // Gets the server's status as text, and gives it to its argument, on any thread. Does not block.
  using Summarize = std::function<void(absl::AnyInvocable<void(std::string) &&>)>;

  // Adds its methods to `service`. A job on `pool` that is stuck may outlive this object.
  Profiler(Service& service, const std::shared_ptr<LoopGroup>& loops, BlockingPool& pool,
           const Summarize& summarize);

  // Ends the capture, and refuses new ones. Call it while the loops and the pool still run.
  void Close();

 private:
  Mutex mutex_;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  // The last that was asked of this server.
  std::weak_ptr<Capture> capture_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
