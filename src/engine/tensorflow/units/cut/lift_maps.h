#pragma once

#include "engine/tensorflow/units/cut/step.h"

namespace feedline::tf_units {

// Whether the step turns each element into one, and gives the same wherever it is moved to.
bool IsMovable(const Step& step);

// Whether it makes no difference if a map runs before this step or after it, while no map fails.
bool LetsMapsPass(const Step& step);

// Removes from `source` the maps and prefetches that could just as well run after it, and returns
// them. `errors_ignored` says that a later stage ignores errors, so that a failing map removes
// elements.
Chain LiftMaps(Step& source, bool errors_ignored, GraphEditor& editor);

}  // namespace feedline::tf_units
