#pragma once

#include <string>

#include "feedline/wire/graph.pb.h"

namespace feedline {

// Checks whether a graph can be divided by TensorFlow's splits, where each worker runs the whole
// graph on its share of each source. Returns an empty string if the workers are known to give the
// local records that way, though perhaps in more short batches. Otherwise returns a clause that
// names the stage at fault, such as "its take would count each worker's elements separately".
//
// A graph without a result is not one that TensorFlow runs, and has no hazard. It accepts any
// graph, and takes time in proportion to the graph's size.
std::string FindSplitHazard(const wire::GraphDef& graph);

}  // namespace feedline
