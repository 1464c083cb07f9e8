#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "tensorflow/core/framework/tensor.h"

namespace feedline::tf_units {

// A hash of the tensors' values, the same on every machine. Datasets and resources add nothing.
uint32_t ChecksumOf(absl::Span<const tensorflow::Tensor> tensors);

}  // namespace feedline::tf_units
