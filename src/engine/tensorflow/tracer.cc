#include "engine/tensorflow/tracer.h"

#include <uv.h>

#include <algorithm>
#include <iterator>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "engine/tensorflow/internals.h"
#include "tsl/profiler/lib/profiler_lock.h"
#include "xla/tsl/profiler/backends/cpu/host_tracer_utils.h"

namespace feedline {
namespace {

using tf_internals::Recorder;
using tsl::profiler::ProfilerLock;

constexpr int64_t kFirstCountAfterNanos = 100'000'000;
constexpr int64_t kGrowthBetweenCounts = int64_t{32} << 20U;

int64_t ResidentBytes() {
  size_t bytes = 0;
  uv_resident_set_memory(&bytes);
  return static_cast<int64_t>(bytes);
}

class BoundedTracer final : public TensorFlowTracer {
 public:
  BoundedTracer(ProfilerLock lock, int level, size_t max_events)
      : lock_(std::move(lock)),
        level_(level),
        max_events_(max_events),
        recording_(Recorder::Start(level)) {}

  ~BoundedTracer() override {
    if (recording_) std::ignore = Recorder::Stop();
  }

  // To count, the recorder must pause and miss a few events, so it seldom does. Counting whenever
  // the time has doubled catches a steady flood, and counting when memory grows catches a sudden
  // one.
  void EnforceLimit() override {
    if (!recording_) return;
    const int64_t resident = ResidentBytes();
    least_resident_ = std::min(least_resident_, resident);
    const int64_t now = absl::GetCurrentTimeNanos();
    if (now < next_count_at_ && resident - least_resident_ < kGrowthBetweenCounts) return;
    next_count_at_ = now + (now - started_at_);
    Collect();
    if (count_ < max_events_) {
      recording_ = Recorder::Start(level_);
    } else {
      full_at_ = now;
    }
    least_resident_ = ResidentBytes();
  }

  Result Finish(int64_t began, int64_t ended) override {
    if (recording_) Collect();
    const int64_t cut = std::min(ended, EndOfLastEventToKeep());
    if (cut < ended) full_at_ = cut;
    for (Recorder::ThreadEvents& thread : threads_) {
      std::erase_if(thread.events,
                    [&](const Recorder::Event& event) { return event.end_time > cut; });
    }
    google::protobuf::Arena arena;
    auto* plane = google::protobuf::Arena::Create<tensorflow::profiler::XPlane>(&arena);
    tsl::profiler::ConvertCompleteEventsToXPlane(began, std::move(threads_), plane);
    return {plane->SerializeAsString(), full_at_};
  }

 private:
  void Collect() {
    recording_ = false;
    for (Recorder::ThreadEvents& thread : Recorder::Stop()) {
      count_ += thread.events.size();
      threads_.push_back(std::move(thread));
    }
  }

  // All threads are cut at one time, so that the trace is whole up to there.
  int64_t EndOfLastEventToKeep() const {
    if (count_ <= max_events_) return INT64_MAX;
    std::vector<int64_t> ends;
    ends.reserve(count_);
    for (const Recorder::ThreadEvents& thread : threads_) {
      std::ranges::transform(thread.events, std::back_inserter(ends), &Recorder::Event::end_time);
    }
    const auto first_dropped = ends.begin() + static_cast<ptrdiff_t>(max_events_);
    std::ranges::nth_element(ends, first_dropped);
    return *first_dropped - 1;
  }

  const ProfilerLock lock_;
  const int level_;
  const size_t max_events_;
  const int64_t started_at_ = absl::GetCurrentTimeNanos();
  int64_t next_count_at_ = started_at_ + kFirstCountAfterNanos;
  int64_t least_resident_ = ResidentBytes();
  bool recording_;
  // A thread appears once for each time that it was collected.
  Recorder::Events threads_;
  size_t count_ = 0;
  int64_t full_at_ = 0;
};

}  // namespace

TensorFlowTracer* FeedlineStartTensorFlowTracer(int level, size_t max_events) {
  absl::StatusOr<ProfilerLock> lock = ProfilerLock::Acquire();
  return lock.ok() ? new BoundedTracer(*std::move(lock), level, max_events) : nullptr;
}

}  // namespace feedline
