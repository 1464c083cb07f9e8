#pragma once

#include <cstddef>
#include <memory>

#include "absl/status/status.h"
#include "feedline/tensor.h"
#include "feedline/wire/worker.pb.h"

namespace feedline {

inline constexpr size_t kTensorAlignment = 64;

// An element, or a pipeline's error in its place, as it reached a reader.
struct ReceivedElement {
  // For a response that is neither a skip nor the end.
  static ReceivedElement Of(wire::GetElementResponse response);

  // Moves the tensors into `element`. It decompresses them here, so that the trainer's thread pays
  // for that and the loop does not. Returns DATA_LOSS if the element is malformed.
  absl::Status Open(Tensors& element) &&;

  Tensors tensors;
  // If either of these two is set, it is used in place of `tensors`.
  std::unique_ptr<wire::GetElementResponse> response;
  absl::Status error;
  // About what it counts for in its stream's window.
  size_t credit_bytes = 0;
};

// Checks that the tensor's shape is valid, and has no more values than the tensor has bytes. It is
// then safe to allocate for that shape. Only a caller that knows the width of the type can tell
// whether the size is exact.
absl::Status CheckShape(const Tensor& tensor);

// Returns a cord over `size` new bytes, which is above 0. The caller fills them through `bytes`.
absl::Cord NewAlignedCord(size_t size, char*& bytes);

// Sets the `block` of a tensor that owns its bytes, if they are contiguous and aligned.
void OfferBlock(Tensor& tensor);

}  // namespace feedline
