#pragma once

#include <exception>
#include <utility>

#include "absl/log/absl_log.h"

namespace feedline {

// Runs code that may be a host's, and returns false if it threw. gRPC would swallow the exception
// and lose track of the call, after which its server could never stop.
template <typename Function, typename... Arguments>
bool RunHostCallback(Function&& function, Arguments&&... arguments) {
  try {
    std::forward<Function>(function)(std::forward<Arguments>(arguments)...);
    return true;
  } catch (const std::exception& error) {
    ABSL_LOG(ERROR) << "A call's handler or callback threw: " << error.what();
  } catch (...) {
    ABSL_LOG(ERROR) << "A call's handler or callback threw.";
  }
  return false;
}

}  // namespace feedline
