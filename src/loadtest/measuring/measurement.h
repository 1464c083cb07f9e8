#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "absl/time/time.h"
#include "loadtest/measuring/latency_histogram.h"
#include "loadtest/measuring/series.h"

namespace feedline {

// The time that is measured. It holds `begin`, but not `end`.
struct Window {
  absl::Time begin = absl::InfiniteFuture();
  absl::Time end = absl::InfiniteFuture();
};

// The reads that failed with one status code.
struct ErrorTally {
  int64_t count = 0;
  // Those of them that a trainer would have tried again.
  int64_t retried = 0;
  std::string first_message;
};

double PerSecond(int64_t count, absl::Duration time);

// What some readers saw in a window: those of a thread, of a tester, or of several testers.
struct Measurement {
  // Adds what other readers saw, in a window that began `offset` later. The result's window reaches
  // to the end of the later one.
  void Merge(const Measurement& other, absl::Duration offset = absl::ZeroDuration());

  // Corrects `latency` for stalls. In a closed loop, a reader that is waiting asks for nothing
  // more, so a stall of any length gives only one sample. This adds the requests that each reader
  // would have made during its waits, had it kept the mean pace. Call it once, for all of a
  // tester's readers together.
  void AddOmittedRequests();

  double rate() const { return PerSecond(elements, length); }
  int64_t retries() const;
  // The errors that a trainer would have seen.
  int64_t final_errors() const;
  // Jain's index: 1 if all readers had as many elements, and 1/n if one of n had them all.
  double fairness() const;

  absl::Duration length;
  int64_t elements = 0;
  int64_t bytes = 0;
  // The requests that were due, and had no answer when the window ended.
  int64_t unanswered = 0;
  // The epochs that ended.
  int64_t epochs = 0;
  size_t readers = 0;
  // The sum of the squares of each reader's elements.
  double squared_shares = 0;
  // For each element, from when it was due; and for each unanswered request, its age.
  LatencyHistogram latency;
  // For each answer, from when its reader was free to ask; and likewise for the last, open wait.
  LatencyHistogram waits;
  // By the name of their code.
  std::map<std::string, ErrorTally> errors;
  std::map<std::string, int64_t> elements_by_worker;
  Series series;
};

}  // namespace feedline
