#include "services/worker/server/drain.h"

#include "absl/functional/function_ref.h"
#include "absl/log/absl_log.h"
#include "absl/time/clock.h"

namespace feedline {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(5);
// Heartbeats bring the news that a task's readers have left.
constexpr absl::Duration kDrainHeartbeatInterval = absl::Seconds(1);
// Enough for a trainer to hear of a new task, or to dial again.
constexpr absl::Duration kUnreadPatience = absl::Seconds(2);

}  // namespace

void DrainWorker(WorkerRuntime& runtime, TaskTable& tasks, SnapshotWriters& snapshots,
                 DispatcherLink& link, absl::Duration timeout,
                 absl::FunctionRef<bool()> may_be_read, const std::stop_token& stop) {
  const Clock& clock = *runtime.options.clock;
  const absl::Time deadline = clock.Now() + timeout;
  absl::Time next_heartbeat = absl::InfinitePast();
  absl::Time last_wanted = clock.Now();
  const auto await = [&](absl::FunctionRef<bool()> condition) {
    for (; !stop.stop_requested(); absl::SleepFor(kPollInterval)) {
      if (condition()) return true;
      if (clock.Now() >= deadline) break;
      if (clock.Now() < next_heartbeat) continue;
      if (!snapshots.idle() || may_be_read()) last_wanted = clock.Now();
      if (clock.Now() - last_wanted >= kUnreadPatience) break;
      next_heartbeat = clock.Now() + kDrainHeartbeatInterval;
      link.SendExtraHeartbeat();
    }
    return false;
  };

  ABSL_LOG_IF(INFO, timeout > absl::ZeroDuration()) << "Draining for up to " << timeout;
  tasks.Drain();
  snapshots.Drain();
  size_t unfinished = 0;
  const bool served = await([&] {
    unfinished = tasks.PollDrain();
    // An element counts against the budget until its reply has been written.
    return unfinished == 0 && snapshots.idle() && runtime.budget->used() == 0;
  });
  if (stop.stop_requested()) return;
  if (served) {
    ABSL_LOG(INFO) << "Drained";
  } else if (clock.Now() < deadline) {
    ABSL_LOG(INFO) << "No trainer is connected, so leaving " << unfinished << " tasks unfinished";
  } else if (timeout > absl::ZeroDuration()) {
    ABSL_LOG(WARNING)
        << "drain_timeout_ms has passed, with " << unfinished << " tasks unfinished and "
        << runtime.budget->used()
        << " bytes of elements undelivered. Raise it, or check that the trainers are reading";
  }
  tasks.AbandonAll();
  last_wanted = clock.Now();
  await([&runtime] { return runtime.reports_under_way == 0; });
  link.Leave(stop);
}

}  // namespace feedline
