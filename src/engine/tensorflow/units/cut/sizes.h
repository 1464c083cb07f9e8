#pragma once

#include <cstdint>

#include "engine/tensorflow/units/cut/step.h"
#include "feedline/dataset.h"

// Each of these returns a count, kEndlessSize or kUnknownSize.
namespace feedline::tf_units {

// The cardinality that TensorFlow reports. It believes assertions, and that no function fails.
int64_t ClaimedSize(const Step& step, const GraphEditor& editor);

// The number of elements and errors that an iterator is sure to give.
int64_t ExactSize(const Step& step, const GraphEditor& editor);

// The size of `times` passes. It is unknown if it would overflow.
int64_t Repeated(int64_t size, int64_t times);

}  // namespace feedline::tf_units
