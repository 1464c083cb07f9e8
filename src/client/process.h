#pragma once

#include "absl/status/status.h"

namespace feedline {

// RESOURCE_EXHAUSTED unless the process can open as many files as gRPC and an event loop need to
// start. Both abort the process if they cannot.
absl::Status CheckSpareDescriptors();

}  // namespace feedline
