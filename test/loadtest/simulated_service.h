#pragma once

#include <deque>
#include <numeric>
#include <vector>

#include "loadtest/measuring/meter.h"
#include "loadtest/measuring/outage_watch.h"
#include "loadtest/results/result.h"

namespace feedline {

inline absl::Time AtMs(int64_t ms) { return absl::UnixEpoch() + absl::Milliseconds(ms); }

inline double MsAt(const LatencyHistogram& latency, double quantile) {
  return absl::ToDoubleMilliseconds(latency.Quantile(quantile));
}

// A load test on a fake clock, against one worker that answers requests in order.
struct SimulatedService {
  LoadResult Run() const {
    std::vector<size_t> numbers(readers);
    std::iota(numbers.begin(), numbers.end(), 0);
    Meter meter(numbers, readers, rate);
    const Window window{AtMs(warmup_ms), AtMs(warmup_ms + duration_ms)};
    OutageWatch watch(OutageWatch::kDefaultLimit, window);
    meter.Measure(AtMs(0), window);
    meter.Start(AtMs(0));

    std::deque<size_t> line;
    std::vector<bool> asking(readers);
    int64_t work_ms = 0;
    const auto serve = [&](size_t reader, absl::Time now) {
      if (asking[reader] || (rate > 0 && meter.Wanted(reader, now) == 0)) return;
      asking[reader] = true;
      line.push_back(reader);
    };
    for (const size_t reader : numbers) serve(reader, AtMs(0));
    int64_t ms = 0;
    while (AtMs(ms++) < window.end + absl::Seconds(2)) {
      const absl::Time now = AtMs(ms);
      const bool frozen = ms > frozen_from_ms && ms <= frozen_from_ms + frozen_ms;
      if (!line.empty() && !frozen && ++work_ms % answer_ms == 0) {
        const size_t reader = line.front();
        line.pop_front();
        asking[reader] = false;
        meter.OnArrived(reader, "worker", elements_in_answer, now);
        meter.OnTaken(reader, elements_in_answer, 100 * elements_in_answer, now);
        serve(reader, now);
      }
      meter.WakeDue(now, [&](size_t reader) { serve(reader, now); });
      if (ms % 50 == 0) watch.Look(now, meter.TakePulse());
    }

    LoadResult result{.load = {.transport = "raw", .readers = readers, .target_rate = rate},
                      .testers = {tester},
                      .began = window.begin,
                      .measured = meter.Finish(AtMs(ms)),
                      .outages = watch.outages()};
    if (rate == 0) result.measured.AddOmittedRequests();
    return result;
  }

  size_t readers = 1;
  double rate = 0;
  int64_t answer_ms = 10;
  int64_t elements_in_answer = 1;
  int64_t warmup_ms = 1000;
  int64_t duration_ms = 6000;
  int64_t frozen_from_ms = 0;
  int64_t frozen_ms = 0;
  std::string tester = "a";
};

}  // namespace feedline
