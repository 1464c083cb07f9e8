#pragma once

#include "absl/status/statusor.h"

namespace feedline {

// Finds an `extern "C"` function of the TensorFlow module, which it loads for good if need be. That
// blocks for some tenths of a second. Thread-safe.
absl::StatusOr<void*> FindInTensorFlowModule(const char* symbol);

// Whether FindInTensorFlowModule has loaded the module yet. Does not block.
bool TensorFlowModuleIsLoaded();

}  // namespace feedline
