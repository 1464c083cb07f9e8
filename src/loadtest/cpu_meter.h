#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/time/time.h"

namespace feedline {

// CPU use over an interval, in cores.
struct CpuUse {
  double own = 0;
  double busiest_reader_thread = 0;
  // Among the cores that this process may run on.
  double idle = 0;
  size_t cores = 0;
};

// The CPU time used up to one moment.
class CpuReading {
 public:
  explicit CpuReading(std::vector<absl::Duration> reader_threads);

  CpuUse Since(const CpuReading& earlier) const;

 private:
  absl::Time taken_at_;
  std::vector<absl::Duration> reader_threads_;
  absl::Duration own_;
  absl::Duration idle_;
  size_t cores_ = 0;
};

// If the load tester held the figures back, says how and what to do. Otherwise empty. `standstill`
// is the longest time for which it did not run at all.
std::string TesterLimit(const CpuUse& cpu, absl::Duration standstill = absl::ZeroDuration());

}  // namespace feedline
