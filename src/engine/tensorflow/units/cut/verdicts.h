#pragma once

#include <string>

#include "absl/status/status.h"
#include "engine/tensorflow/units/cut/step.h"

// What users are told about the pipelines that cannot be divided.
namespace feedline::tf_units {

// Refuses a pipeline that selects by position from an order which only its trainer knows.
absl::Status CheckSelectionsAreSeeded(const Step& last);

// Returns the reason that several workers would not get the same records from this source, or an
// empty string if they would.
std::string WhyOneWorker(const Step& source);

// Names the stage that makes every worker repeat real work in this source. Empty if there is none.
std::string WhyWorkIsRepeated(const Step& source);

}  // namespace feedline::tf_units
