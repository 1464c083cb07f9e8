#pragma once

#include <cstdint>
#include <memory>

#include "services/worker/production/producer.h"
#include "services/worker/runtime/runtime.h"

namespace feedline {

// What all that serves one task works with.
struct TaskContext {
  EventLoop& loop() const { return runtime->loops.For(task_id); }

  // First, since timers must go before their loop.
  std::shared_ptr<WorkerRuntime> runtime;
  std::shared_ptr<Producer> producer;
  int64_t task_id = 0;
};

}  // namespace feedline
