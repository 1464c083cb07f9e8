#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/tensorflow/units/cut/cut.h"
#include "engine/tensorflow/units/stages/label_queue.h"
#include "engine/tensorflow/units/stages/stage.h"
#include "engine/units.h"
#include "tensorflow/core/framework/dataset_options.pb.h"

namespace feedline::tf_units {

// Rewrites the graph so that it returns a dataset which runs `cut` on the task's units. Returns the
// queue that will get the records of each element and each error. That queue gets nothing if the
// tail is opaque.
absl::StatusOr<std::shared_ptr<LabelQueue>> Assemble(Cut cut, tf::data::Options options,
                                                     const UnitTask& task, GraphEditor& editor,
                                                     StageSet& stages);

}  // namespace feedline::tf_units
