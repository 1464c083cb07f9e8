#pragma once

#include "absl/status/status.h"
#include "tensorflow/core/framework/tensor.h"

namespace feedline {

// Refuses a tensor that TensorFlow would serialize to something that no other process can use.
absl::Status CheckSendable(const tensorflow::Tensor& tensor);

}  // namespace feedline
