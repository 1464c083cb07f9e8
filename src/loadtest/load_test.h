#pragma once

#include <stop_token>

#include "absl/status/statusor.h"
#include "loadtest/load_test_options.h"
#include "loadtest/observer.h"
#include "loadtest/results/result.h"

namespace feedline {

// Reads a job from a tf.data service, TensorFlow's or ours. Blocks. An error means that nothing was
// measured: once the window has begun, whatever happens is in the result. `stop` ends it early.
absl::StatusOr<LoadResult> RunLoadTest(const LoadTestOptions& options, const std::stop_token& stop,
                                       const ShowProgress& progress);

}  // namespace feedline
