#include "loadtest/readers/fleet.h"

#include <algorithm>
#include <ctime>

namespace feedline {
namespace {

// Requests that are due closer together go out in one turn, and the delay counts in their latency.
constexpr absl::Duration kShortestPacingPause = absl::Microseconds(50);

}  // namespace

ReadOptions JobPlan::OptionsFor(int64_t epoch) const {
  ReadOptions options = first_epoch;
  options.epoch = epoch;
  if (epoch > 0) options.dataset_made_at.reset();
  return options;
}

Fleet::Fleet(const Load& load, size_t groups) {
  std::vector<std::vector<size_t>> numbers(load.threads);
  for (size_t reader = 0; reader < load.readers; ++reader)
    numbers[reader % groups % load.threads].push_back(reader);
  for (const std::vector<size_t>& own : numbers)
    threads_.emplace_back(Meter(own, load.readers, load.target_rate));
}

void Fleet::Start() {
  for (size_t i = 0; i < threads_.size(); ++i) {
    Thread& thread = threads_[i];
    thread.loop.RunAndWait([&] {
      thread.meter.Start(thread.loop.Now());
      thread.pacer.emplace(thread.loop, [&thread] { Pace(thread); });
      thread.crew = NewCrew(i, thread.loop, thread.meter);
      Pace(thread);
    });
  }
  OnStarted();
}

void Fleet::Measure(absl::Time schedule_start, Window window) {
  for (Thread& thread : threads_) {
    thread.loop.RunAndWait([&] {
      thread.meter.Measure(schedule_start, window);
      if (thread.crew != nullptr) Pace(thread);
    });
  }
}

Pulse Fleet::TakePulse() {
  Pulse all;
  for (Thread& thread : threads_) {
    thread.loop.RunAndWait([&] {
      all.Merge(thread.meter.TakePulse());
      thread.crew->AddAsks(all);
    });
  }
  return all;
}

Measurement Fleet::Finish() {
  Measurement all;
  for (Thread& thread : threads_)
    thread.loop.RunAndWait([&] { all.Merge(thread.meter.Finish(thread.loop.Now())); });
  return all;
}

std::vector<absl::Duration> Fleet::ThreadCpuTimes() {
  std::vector<absl::Duration> times;
  for (Thread& thread : threads_) {
    timespec used{};
    thread.loop.RunAndWait([&used] { clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used); });
    times.push_back(absl::DurationFromTimespec(used));
  }
  return times;
}

void Fleet::StopCrews() {
  for (Thread& thread : threads_) {
    thread.loop.RunAndWait([&thread] {
      thread.pacer.reset();
      thread.crew.reset();
    });
    thread.loop.Stop();
  }
}

void Fleet::Pace(Thread& thread) {
  const absl::Time next = thread.meter.WakeDue(
      thread.loop.Now(), [&thread](size_t reader) { thread.crew->Serve(reader); });
  if (next != absl::InfiniteFuture() && thread.pacer.has_value())
    thread.pacer->Start(std::max(next - thread.loop.Now(), kShortestPacingPause));
}

}  // namespace feedline
