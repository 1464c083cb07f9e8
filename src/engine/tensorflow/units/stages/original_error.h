#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/match.h"

namespace feedline::tf_units {

// TensorFlow's executor turns an op's UNAVAILABLE into INTERNAL, and says so in the message. This
// undoes that, so that records which meet an outage of storage inside a function are made again.
inline absl::Status OriginalError(absl::Status status) {
  if (!absl::IsInternal(status)) return status;
  const std::string_view message = status.message();
  const size_t note = message.rfind("\nExecuting non-communication op <");
  if (note == std::string_view::npos ||
      !absl::StrContains(message.substr(note), "originally returned UnavailableError"))
    return status;
  return absl::UnavailableError(message.substr(0, note));
}

}  // namespace feedline::tf_units
