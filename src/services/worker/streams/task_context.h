#pragma once

#include <memory>

#include "feedline/blocking_pool.h"
#include "feedline/event_loop.h"
#include "feedline/memory_budget.h"
#include "services/worker/production/element_source.h"
#include "services/worker/production/unit_reporter.h"

namespace feedline {

// What a task's feed and stream server work with.
struct TaskContext {
  TaskMeter& meter() const { return *source->meter(); }

  // The task's loop. It is the first member, since timers must be destroyed before their loop.
  std::shared_ptr<EventLoop> loop;
  // The budget of the whole worker.
  std::shared_ptr<MemoryBudget> budget;
  std::shared_ptr<ElementSource> source;
  // Null unless the task has units.
  std::shared_ptr<UnitReporter> reporter;
  std::shared_ptr<BlockingPool> pool;
};

}  // namespace feedline
