#pragma once

#include <string>

#include "feedline/wire/graph.pb.h"

namespace feedline {

// On TensorFlow's splits, each worker runs the whole graph on its share of each source. Returns
// nothing if the workers are known to give the local records that way, though perhaps in more short
// batches. Otherwise returns a clause that names a stage, such as "its take would count each
// worker's elements separately".
//
// A graph without a result is not TensorFlow's to run, and has no hazard. Takes any graph, and time
// in proportion to its size.
std::string FindSplitHazard(const wire::GraphDef& graph);

}  // namespace feedline
