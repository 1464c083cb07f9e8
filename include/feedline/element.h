#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "feedline/tensor.h"

namespace feedline {

// One tensor of an element. Its bytes belong to the element's owner.
struct Component {
  // A value of TensorFlow's DataType. The namespace dtypes, in tensor.h, has the common ones.
  int dtype = 0;
  absl::InlinedVector<int64_t, 4> shape;
  // For a string tensor, one view of each value. For any other, one view of its row-major buffer.
  absl::InlinedVector<std::string_view, 1> data;
};

// What a pipeline yields: flattened tensors, borrowed from wherever the engine keeps them.
struct Element {
  // An element that the pipeline compressed itself, as TensorFlow's compression map does.
  struct Compressed {
    std::string_view snappy_block;
    // A serialized tensorflow.data.CompressedElement, with every field except the compressed block.
    std::string metadata;
  };

  absl::InlinedVector<Component, 2> components;
  // If this is set, it is used in place of `components`.
  std::optional<Compressed> compressed;
  // Keeps the views valid. It may be released on any thread, even after the pipeline is gone.
  std::shared_ptr<const void> owner;
};

}  // namespace feedline
