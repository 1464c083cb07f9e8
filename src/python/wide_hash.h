#pragma once

#include <cstddef>
#include <cstdint>

namespace feedline::python {

// XXH3_64bits, compiled for AVX2, with which it is three times as quick. The processor must have
// it.
uint64_t WideHash(const void* bytes, size_t size);

}  // namespace feedline::python
