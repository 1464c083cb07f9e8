#pragma once

#include "engine/tensorflow/units/cut/cut.h"

// What ranks and readers' states need to know of a pipeline.
namespace feedline::tf_units {

// As UnitPlan::drops_remainder.
bool DropsRemainder(const Chain& chain, const GraphEditor& editor);

// Fills in the plan's `layout` and `records_draw`.
void DescribeLayout(Cut& cut);

}  // namespace feedline::tf_units
