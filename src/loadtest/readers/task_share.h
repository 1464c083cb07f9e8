#pragma once

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"

namespace feedline {

// Returns which of an epoch's `tasks` the lean readers of one connection should read. Every task
// gets a reader, even if there are fewer connections than tasks. A connection whose own tasks have
// ended helps with the next task that has not.
inline std::vector<size_t> ShareOfTasks(size_t connection, size_t connections, size_t tasks,
                                        absl::FunctionRef<bool(size_t task)> has_ended) {
  if (tasks == 0) return {};
  std::vector<size_t> share;
  for (size_t task = connection % tasks; task < tasks; task += connections) {
    if (!has_ended(task)) share.push_back(task);
  }
  for (size_t step = 1; share.empty() && step < tasks; ++step) {
    if (const size_t task = (connection + step) % tasks; !has_ended(task)) share.push_back(task);
  }
  return share;
}

}  // namespace feedline
