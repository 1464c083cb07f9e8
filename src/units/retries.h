#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

// The rules for a pipeline's passing errors. Those are the errors that may go away, and that
// trainers would retry. The records that meet one are made again.
namespace feedline {

inline bool IsPassing(const absl::Status& error) {
  return absl::IsUnavailable(error) || absl::IsAborted(error) || absl::IsCancelled(error);
}

inline absl::Duration PauseAfterFailures(int64_t failures) {
  if (failures <= 0) return absl::ZeroDuration();
  return std::min(absl::Milliseconds(5 << std::min<int64_t>(failures, 12)), absl::Seconds(10));
}

// Returns OK while the records should be tried again, and then the error that ends the epoch. An
// outage of storage gets about five minutes. CANCELLED comes from the pipeline's own ops.
inline absl::Status JudgeFailures(const absl::Status& error, int64_t failures) {
  if (failures < (absl::IsCancelled(error) ? 8 : 40)) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("The pipeline has tried the same records ", failures,
                                          " times, and keeps failing with ", error.ToString()));
}

}  // namespace feedline
