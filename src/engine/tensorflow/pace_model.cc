#include "engine/tensorflow/pace_model.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace feedline {
namespace {

constexpr double kFading = 0.95;
// The key of the input whose elements an interleave turns into its other inputs.
constexpr const char* kOuterInput = "";

bool OpensInputs(std::string_view stage) {
  return absl::StrContains(stage, "Interleave") || stage == "FlatMap";
}

}  // namespace

absl::Duration PaceModel::Update(const Node& root) {
  Fade(root_);
  Readings readings;
  Read(root, root_, readings);
  readings_ = std::move(readings);
  const Cost cost = CostOf(root_);
  return absl::Nanoseconds(std::max(cost.slowest_ns, cost.pooled_ns / options_.op_threads));
}

void PaceModel::Fade(Stage& stage) {
  stage.recent.work_ns *= kFading;
  stage.recent.elements *= kFading;
  for (auto& [key, input] : stage.inputs) Fade(input);
}

void PaceModel::Read(const Node& node, Stage& stage, Readings& readings) const {
  namespace model = tensorflow::data::model;
  stage.name = node.name();
  stage.is_async = node.IsAsync();
  // What waits in a parallel stage's buffer has been paid for.
  const int64_t made = node.num_elements() + (stage.is_async ? node.buffered_elements() : 0);
  const Reading now = readings[node.id()] = {static_cast<double>(node.processing_time()),
                                             static_cast<double>(made)};
  if (const auto before = readings_.find(node.id()); before != readings_.end()) {
    stage.recent.work_ns -= before->second.work_ns;
    stage.recent.elements -= before->second.elements;
  }
  stage.recent.work_ns += now.work_ns;
  stage.recent.elements += now.elements;
  if (const double ratio = node.Ratio(); ratio > 0) stage.ratio = ratio;
  const double cycle = node.ParameterValue(model::kCycleLength).value_or(0);
  stage.parallelism = node.ParameterValue(model::kParallelism).ok()
                          ? node.parameter_value(model::kParallelism)
                          : cycle;
  stage.parallelism =
      std::max(cycle > 0 ? std::min(stage.parallelism, cycle) : stage.parallelism, 1.0);

  int index = 0;
  for (const auto& input : node.inputs()) {
    std::string key = stage.name == "Zip" ? absl::StrCat(index) : input->name();
    if (index++ == 0 && OpensInputs(stage.name)) key = kOuterInput;
    Read(*input, stage.inputs[key], readings);
  }
}

// A zip reads all its inputs for each element. Any other stage reads one or another.
PaceModel::Cost PaceModel::CostOfInputs(const Stage& stage) const {
  double elements = 0;
  for (const auto& [key, input] : stage.inputs)
    elements += key == kOuterInput ? 0 : input.recent.elements;
  Cost sum;
  for (const auto& [key, input] : stage.inputs) {
    const double whole = key == kOuterInput ? stage.recent.elements : elements;
    if (whole <= 0) continue;
    const double share = stage.name == "Zip" ? 1 : stage.ratio * input.recent.elements / whole;
    Cost cost = CostOf(input);
    // Each of an interleave's open inputs has threads of its own.
    if (key != kOuterInput && OpensInputs(stage.name)) cost.slowest_ns /= stage.parallelism;
    sum.inline_ns += share * cost.inline_ns;
    sum.slowest_ns = std::max(sum.slowest_ns, share * cost.slowest_ns);
    sum.pooled_ns += share * cost.pooled_ns;
  }
  return sum;
}

PaceModel::Cost PaceModel::CostOf(const Stage& stage) const {
  Cost cost = CostOfInputs(stage);
  double own_ns = stage.recent.elements > 0 ? stage.recent.work_ns / stage.recent.elements : 0;
  if (stage.name == "Sleep") own_ns += absl::ToDoubleNanoseconds(options_.sleep);
  if (!stage.is_async) {
    cost.inline_ns += own_ns;
    return cost;
  }
  // An interleave reads its inputs side by side. Any other stage has one thread for its input.
  const double input_ns = std::exchange(cost.inline_ns, 0);
  if (OpensInputs(stage.name)) {
    cost.slowest_ns = std::max(cost.slowest_ns, (own_ns + input_ns) / stage.parallelism);
  } else {
    cost.slowest_ns = std::max({cost.slowest_ns, input_ns, own_ns / stage.parallelism});
    cost.pooled_ns += own_ns;
  }
  return cost;
}

}  // namespace feedline
