#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace feedline {

// Adds a remedy to those of TensorFlow's errors that a pipeline meets only because it runs on a
// server. `role` is "worker" or "dispatcher". Any other status is returned unchanged.
absl::Status WithRemedy(const absl::Status& status, std::string_view role);

}  // namespace feedline
