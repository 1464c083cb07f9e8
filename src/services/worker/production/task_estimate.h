#pragma once

#include <algorithm>
#include <cstddef>

#include "services/resources/admission.h"
#include "services/worker/runtime/runtime.h"

namespace feedline {

// Returns the resources that a task is sure to take once it starts. The estimate is low on purpose,
// since a task that can never fit is failed. Buffers that depend on the data are left to the memory
// budget and the autotuner.
inline Capacity EstimateTask(const WorkerRuntime::Options& worker, size_t graph_bytes,
                             bool has_cache) {
  // A session with its threads, but never so much that a small limit admits nothing.
  const size_t pipeline_bytes = std::min(size_t{2} << 20U, worker.memory_limit / 16);
  // A cache of the default size shrinks to make room for others. One of a chosen size should fill.
  const size_t allowance = worker.memory_limit / WorkerRuntime::kCacheDivisor;
  const size_t cache_bytes = worker.cache_size_is_chosen
                                 ? std::min(worker.cache_bytes, allowance)
                                 : std::min(size_t{1} << 20U, allowance / 1024);
  const size_t cached = has_cache ? cache_bytes : 0;
  // The graph's constants exist as parsed nodes and as tensors.
  return {.memory_bytes = pipeline_bytes + 2 * graph_bytes + cached,
          .cache_bytes = cached,
          .millicores = worker.cpus_are_chosen ? 50U : 0U};
}

}  // namespace feedline
