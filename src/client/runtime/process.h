#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace feedline {

// Returns a random id from the operating system. Abseil's generators share a pool, so processes
// that were forked from one parent would draw the same number.
uint64_t RandomId();

// RESOURCE_EXHAUSTED unless the process can open as many files as gRPC and an event loop need to
// start. Both abort the process if they cannot.
absl::Status CheckSpareDescriptors();

}  // namespace feedline
