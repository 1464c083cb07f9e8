#pragma once

#include <functional>
#include <optional>
#include <stop_token>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "loadtest/readers/fleet.h"
#include "loadtest/results/result.h"

namespace feedline {

// Gets a line at the start of each phase and of each outage, and each second.
using ShowProgress = std::function<void(std::string_view)>;

struct Timing {
  // The window begins as the readers do. Otherwise elements flow first, and then they warm up.
  bool from_the_start = false;
  absl::Duration warmup;
  // When the window begins, by the wall clock. It takes the place of `warmup`.
  std::optional<absl::Time> start_at;
  absl::Duration duration;
  absl::Duration outage_after;
};

// Starts a fleet, and follows it through the phases of a test. Blocks. An error means that nothing
// was measured.
absl::StatusOr<LoadResult> Observe(Fleet& fleet, const Load& load, const Timing& timing,
                                   const std::stop_token& stop, const ShowProgress& progress);

}  // namespace feedline
