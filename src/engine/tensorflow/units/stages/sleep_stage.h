#pragma once

#include "absl/time/time.h"
#include "engine/tensorflow/units/stages/stage.h"

namespace feedline::tf_units {

// Returns a stage that replaces TensorFlow's SleepDataset, which can deadlock when it is cancelled.
// That dataset holds a lock while its input runs, and its cancellation waits for the lock.
// Meanwhile, an input that is ending a function call or an iterator waits for the cancellation.
Stage SleepStage(absl::Duration pause);

}  // namespace feedline::tf_units
