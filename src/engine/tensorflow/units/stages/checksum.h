#pragma once

#include <cstdint>

#include "absl/types/span.h"
#include "tensorflow/core/framework/tensor.h"

namespace feedline::tf_units {

// Extends a CRC-32C with the tensors' values. Datasets and resources add nothing.
uint32_t ChecksumOf(absl::Span<const tensorflow::Tensor> tensors, uint32_t before = 0);

}  // namespace feedline::tf_units
