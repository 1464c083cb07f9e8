#pragma once

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/strings/cord.h"

namespace feedline {

// The commonest values of TensorFlow's DataType. Any other of its values may be used too.
namespace dtypes {
inline constexpr int kFloat32 = 1;
inline constexpr int kFloat64 = 2;
inline constexpr int kInt32 = 3;
inline constexpr int kUint8 = 4;
inline constexpr int kInt16 = 5;
inline constexpr int kInt8 = 6;
inline constexpr int kString = 7;
inline constexpr int kInt64 = 9;
inline constexpr int kBool = 10;
inline constexpr int kBfloat16 = 14;
inline constexpr int kUint16 = 17;
inline constexpr int kFloat16 = 19;
inline constexpr int kUint32 = 22;
inline constexpr int kUint64 = 23;
}  // namespace dtypes

// One tensor that a reader has received. It stays valid for as long as it is kept, whatever becomes
// of the reader and the worker. Copies share its bytes.
struct Tensor {
  // A value of TensorFlow's DataType. The namespace dtypes has the common ones.
  int dtype = 0;
  absl::InlinedVector<int64_t, 4> shape;
  // The tensor's bytes, as in TensorFlow's TensorProto.tensor_content. For numbers, that is the
  // row-major buffer. For strings and variants, it is every value's length as a varint, and then
  // the values.
  absl::Cord data;
  // If this is set, `data` is one contiguous block at this address. It is aligned to 64 bytes, and
  // belongs to this tensor alone. You may then change it in place, or lend it to a framework for as
  // long as you keep `data`.
  char* block = nullptr;
};

// One element of a dataset, flattened as tf.nest flattens it.
using Tensors = absl::InlinedVector<Tensor, 2>;

}  // namespace feedline
