#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "absl/time/time.h"
#include "tensorflow/core/framework/model.h"

namespace feedline {

// Returns ReadOptions::pace for the reader at `node`, or null if the reader can time its caller.
// Behind a prefetch it cannot: a prefetch that is starved asks again at once, however slow the
// training loop is. tf.data times that loop itself, once it has made 100 steps.
inline std::function<absl::Duration()> PaceOfLoop(
    std::shared_ptr<tensorflow::data::model::Model> model,
    std::shared_ptr<tensorflow::data::model::Node> node) {
  if (model == nullptr) return nullptr;
  const tensorflow::data::model::Node* stage = node.get();
  while (stage != nullptr && !stage->IsAsync()) stage = stage->output();
  if (stage == nullptr) return nullptr;
  return [model = std::move(model), node = std::move(node)] {
    const double step_ns = model->ComputeExperimentalTargetTimeNsec();
    const auto root = model->output();
    if (step_ns <= 0 || root == nullptr) return absl::ZeroDuration();
    const tensorflow::data::model::ModelTiming timings(root);
    const auto* timing = timings.GetTiming(node.get());
    return timing == nullptr || timing->pipeline_ratio <= 0
               ? absl::ZeroDuration()
               : absl::Nanoseconds(step_ns / timing->pipeline_ratio);
  };
}

}  // namespace feedline
