#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace feedline {

// Lets Ctrl-C end a wait inside TensorFlow. Python runs its signal handlers only between bytecodes,
// so a main thread that waits in an op never gets to them, until the op returns.
//
// The watch puts a handler in front of Python's, which only counts. It is compiled into the Python
// module and the plug-in alone, since the C++ libraries leave signals to their host.
class InterruptWatch {
 public:
  // A wait that ends by itself within this is left alone, since the program's handler may only
  // want to finish the step and save a checkpoint.
  static constexpr absl::Duration kPatience = absl::Seconds(2);

  // Make one as a wait begins.
  InterruptWatch();

  // Call it often while waiting. CANCELLED once the wait has outlasted a Ctrl-C by kPatience.
  absl::Status Check();

 private:
  uint64_t interrupts_seen_;
  absl::Time interrupted_at_ = absl::InfiniteFuture();
};

}  // namespace feedline
