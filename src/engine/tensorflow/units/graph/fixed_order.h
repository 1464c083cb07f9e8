#pragma once

#include <cstdint>

#include "engine/tensorflow/units/graph/graph_editor.h"

namespace feedline::tf_units {

// Makes every dataset op, in functions too, give its elements in one order on any machine. An
// interleave that would choose its cycle length from the number of cores gets `cycle_length`.
void FixOrder(GraphEditor& editor, int64_t cycle_length);

}  // namespace feedline::tf_units
