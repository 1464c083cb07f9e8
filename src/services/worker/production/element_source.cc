#include "services/worker/production/element_source.h"

#include "services/common/limits.h"

namespace feedline {

std::optional<ElementSource::Queue::WaiterId> ElementSource::Read(const std::stop_token& cancel,
                                                                  Queue::Reader reader) {
  if (trace_internal::capturing.load(std::memory_order_relaxed)) {
    reader = [span = std::make_unique<WaitSpan>("queue wait", meter_->task_id()),
              inner = std::move(reader)](absl::StatusOr<Item> item) mutable {
      span.reset();
      std::move(inner)(std::move(item));
    };
  }
  const std::optional<Queue::WaiterId> waiter = queue_.Pop(cancel, std::move(reader));
  if (!waiter.has_value()) return waiter;
  if (queue_.level().parked_readers > limits::kParkedCalls) {
    queue_.Withdraw(*waiter, limits::Busy(limits::kParkedCalls, "reads waiting for one task"));
  }
  Demand();
  return waiter;
}

}  // namespace feedline
