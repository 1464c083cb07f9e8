#pragma once

#include <cstdint>

#include "absl/status/status.h"

namespace feedline {

namespace wire {
class GraphDef;
}

// The longest chain of datasets and function calls, each inside the next.
inline constexpr int64_t kMaxNesting = 2000;

// TensorFlow builds, reads and frees a pipeline by recursion, so a deep enough graph would overflow
// the stack. Refuses such a graph, and any with a function that calls itself.
absl::Status CheckNesting(const wire::GraphDef& graph);

}  // namespace feedline
