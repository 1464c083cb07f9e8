#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace feedline {

// Adds the way out to those of TensorFlow's errors that a pipeline meets only because a server runs
// it. `role` is "worker" or "dispatcher". Any other status passes unchanged.
absl::Status WithRemedy(const absl::Status& status, std::string_view role);

}  // namespace feedline
