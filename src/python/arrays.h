#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "feedline/tensor.h"
#include "python/interpreter.h"

// Received tensors as NumPy's. Everything here needs the GIL, and throws Python's errors.
namespace feedline::python {

// Call it first.
void ImportNumpy();

// Numbers become writable arrays, over the tensor's own block if it has one. Strings become bytes,
// and variants tuples of the arrays inside them. Both come in an array of objects, except for a
// string of rank 0.
nb::tuple ToArrays(Tensors& element);

// One array of the tensors at `index` in each element, with a new first dimension. They must be
// numbers of one type and shape, and there must be one at least.
nb::object Stack(std::span<const Tensors> elements, size_t index);

// A vector of those tensors as serialized TensorProtos, whatever they hold.
nb::object SerializeEach(std::span<const Tensors> elements, size_t index);

// The rest is for the loader.

// A writable vector of `size` bytes at `data`, which `owner` keeps alive.
nb::object ByteArray(char* data, size_t size, std::shared_ptr<void> owner);

// Gives the memory for an array of so many bytes, as a ByteArray, or None for NumPy's own.
using Allocator = absl::FunctionRef<nb::object(size_t bytes)>;

// One array of `samples`, with a new first dimension. None unless all are arrays of one shape and
// one type of number.
nb::object StackSamples(const nb::sequence& samples, Allocator allocate);

// An array's values, in the order in which they lie in memory.
struct ArrayValues {
  nb::object owner;
  std::string_view bytes;
  std::span<const intptr_t> shape;
  int type = 0;
};

// Nothing unless `object` is a plain ndarray that holds no Python objects.
std::optional<ArrayValues> ValuesOf(nb::handle object);

}  // namespace feedline::python
