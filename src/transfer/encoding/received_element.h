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

  // Moves the tensors out. This is where decompression happens, so that it is the trainer's thread
  // that pays for it and no loop. DATA_LOSS if the element is malformed.
  absl::Status Open(Tensors& element) &&;

  Tensors tensors;
  // Either takes the place of `tensors`.
  std::unique_ptr<wire::GetElementResponse> response;
  absl::Status error;
  // About what it counts for in its stream's window.
  size_t credit_bytes = 0;
};

// Checks that the shape is sound, and names no more values than there are bytes. So allocating for
// it is safe, but only a caller that knows the type's width can tell whether the size is exact.
absl::Status CheckShape(const Tensor& tensor);

// Returns a cord over `size` new bytes, which is above 0. The caller fills them through `bytes`.
absl::Cord NewAlignedCord(size_t size, char*& bytes);

// Sets the block of a tensor whose bytes are its own, if they lie right.
void OfferBlock(Tensor& tensor);

}  // namespace feedline
