#pragma once

#include <cstdint>

#include "python/interpreter.h"

namespace feedline::python {

// A checksum of what `value` holds, which is the same in every process, and so in loaders' stored
// states. A pickle would not do: it also tells which objects are identical, and the order of sets.
//
// It reads numbers, text, bytes, lists, tuples, dicts, sets and arrays. `simplify` is called on
// anything else, and returns something simpler that stands for it.
uint64_t Checksum(nb::handle simplify, nb::handle value);

}  // namespace feedline::python
