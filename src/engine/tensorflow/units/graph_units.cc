#include "engine/tensorflow/units/graph_units.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "engine/tensorflow/units/assembly/assembly.h"
#include "engine/tensorflow/units/cut/sizes.h"
#include "engine/tensorflow/units/cut/step_reader.h"
#include "engine/tensorflow/units/graph/fixed_order.h"
#include "engine/tensorflow/units/stages/original_error.h"
#include "reactor/macros.h"
#include "tensorflow/core/platform/cpu_info.h"
#include "tensorflow/core/platform/env.h"
#include "units/retries.h"

namespace feedline {
namespace tf_units {
namespace {

// All that a cut depends on besides the graph, as UnitPlan::details holds it.
struct Details {
  static constexpr char kSeparator = '\0';

  int64_t consumers = 0;
  // For an interleave that leaves it to the machine.
  int64_t cycle_length = 1;
  Purpose purpose = Purpose::kFirstCome;
  std::set<std::string> complete_caches;

  std::string Encode() const {
    const std::string separator(1, kSeparator);
    std::string text =
        absl::StrCat(consumers, separator, cycle_length, separator, static_cast<int>(purpose));
    for (const std::string& file : complete_caches) absl::StrAppend(&text, separator, file);
    return text;
  }

  static std::optional<Details> Decode(std::string_view text) {
    const std::vector<std::string> fields = absl::StrSplit(text, kSeparator);
    Details details;
    int purpose = 0;
    if (fields.size() < 3 || !absl::SimpleAtoi(fields[2], &purpose) || purpose < 0 ||
        purpose > static_cast<int>(Purpose::kLanes) ||
        !absl::SimpleAtoi(fields[0], &details.consumers) ||
        !absl::SimpleAtoi(fields[1], &details.cycle_length))
      return std::nullopt;
    details.purpose = static_cast<Purpose>(purpose);
    details.complete_caches.insert(fields.begin() + 3, fields.end());
    return details;
  }
};

// TensorFlow writes the index last.
bool CacheIsComplete(const std::string& file) {
  return tf::Env::Default()->FileExists(file + ".index").ok();
}

class LabelledPipeline final : public UnitPipeline {
 public:
  LabelledPipeline(std::unique_ptr<StageSet> stages, std::unique_ptr<Pipeline> pipeline,
                   std::shared_ptr<LabelQueue> labels, std::shared_ptr<UnitSupply> supply,
                   int64_t size)
      : stages_(std::move(stages)),
        pipeline_(std::move(pipeline)),
        labels_(std::move(labels)),
        supply_(std::move(supply)),
        size_(size) {}

  absl::StatusOr<std::optional<Element>> Next() override {
    for (int64_t unlabelled_failures = 0;;) {
      absl::StatusOr<std::optional<Element>> next = pipeline_->Next();
      if (!next.ok()) next = OriginalError(next.status());
      label_ = labels_->Pop().label;
      if (!IsPassing(next.status()) || cancelled_) return next;
      if (!label_.empty()) {
        supply_->GiveBack(TakeLabel(), next.status());
      } else {
        // The supply counts only the failures that it hears of.
        FL_RETURN_IF_ERROR(JudgeFailures(next.status(), ++unlabelled_failures));
      }
    }
  }

  Label TakeLabel() override { return std::move(label_); }

  void Cancel() override {
    cancelled_ = true;
    pipeline_->Cancel();
  }

  int64_t size() const override { return size_; }

  absl::Duration modelled_time_per_element() const override {
    return pipeline_->modelled_time_per_element();
  }

 private:
  // In this order: the pipeline's functions look their stages up for as long as it runs.
  const std::unique_ptr<StageSet> stages_;
  const std::unique_ptr<Pipeline> pipeline_;
  const std::shared_ptr<LabelQueue> labels_;
  const std::shared_ptr<UnitSupply> supply_;
  const int64_t size_;
  std::atomic<bool> cancelled_ = false;
  Label label_;
};

}  // namespace
}  // namespace tf_units

absl::StatusOr<UnitPlan> PlanGraph(tensorflow::GraphDef graph, const PlanRequest& request) {
  // Enough to mix well, and few enough that a dataset of a hundred files keeps twelve lanes busy.
  constexpr int64_t kPortableCycleLength = 8;
  constexpr int64_t kLongestCycle = 1 << 16;
  const bool static_shard = request.shard.has_value();
  const std::optional<tf_units::Details> earlier =
      tf_units::Details::Decode(request.earlier_details);
  tf_units::Details details{
      .consumers = request.consumers,
      .cycle_length = request.portable ? kPortableCycleLength : tensorflow::port::MaxParallelism()};
  if (earlier.has_value())
    details.cycle_length = std::clamp<int64_t>(earlier->cycle_length, 1, kLongestCycle);
  if (static_shard) details.purpose = tf_units::Purpose::kStaticShard;
  if (request.lanes) details.purpose = tf_units::Purpose::kLanes;
  tf_units::GraphEditor editor(graph);
  FixOrder(editor, details.cycle_length);
  const auto is_complete = [&](const std::string& file) {
    if (earlier.has_value() ? earlier->complete_caches.contains(file)
                            : tf_units::CacheIsComplete(file))
      details.complete_caches.insert(file);
    return details.complete_caches.contains(file);
  };
  FL_ASSIGN_OR_RETURN(tf_units::Steps steps, ReadSteps(editor, is_complete, static_shard));
  FL_ASSIGN_OR_RETURN(tf_units::Cut cut,
                      CutSteps(std::move(steps.last), request.consumers, details.purpose, editor));
  cut.plan.details = details.Encode();
  return std::move(cut.plan);
}

absl::StatusOr<std::unique_ptr<UnitPipeline>> RunGraphOnUnits(tensorflow::GraphDef graph,
                                                              const UnitTask& task,
                                                              GraphRunner run) {
  const std::optional<tf_units::Details> details = tf_units::Details::Decode(task.plan.details);
  absl::Status foreign_plan = absl::FailedPreconditionError(
      "The dispatcher divided the pipeline otherwise than this worker would. Run the same version "
      "of Feedline on both.");
  if (!details.has_value()) return foreign_plan;
  for (const std::string& file : details->complete_caches) {
    if (tf_units::CacheIsComplete(file)) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("The dispatcher sees a complete cache at ", file,
                     ", but this worker does not. Put it where all servers see it, or remove it."));
  }
  tf_units::GraphEditor editor(graph);
  FixOrder(editor, details->cycle_length);
  const auto is_complete = [&](const std::string& file) {
    return details->complete_caches.contains(file);
  };
  FL_ASSIGN_OR_RETURN(
      tf_units::Steps steps,
      ReadSteps(editor, is_complete, details->purpose == tf_units::Purpose::kStaticShard));
  const int64_t size = ClaimedSize(steps.last, editor);
  FL_ASSIGN_OR_RETURN(tf_units::Cut cut, CutSteps(std::move(steps.last), details->consumers,
                                                  details->purpose, editor));
  if (!std::ranges::equal(cut.plan.inputs, task.plan.inputs, {}, &UnitPlan::Input::size,
                          &UnitPlan::Input::size))
    return foreign_plan;

  auto stages = std::make_unique<tf_units::StageSet>();
  FL_ASSIGN_OR_RETURN(std::shared_ptr<tf_units::LabelQueue> labels,
                      Assemble(std::move(cut), std::move(steps.options), task, editor, *stages));
  FL_ASSIGN_OR_RETURN(std::unique_ptr<Pipeline> pipeline, run(graph));
  return std::make_unique<tf_units::LabelledPipeline>(std::move(stages), std::move(pipeline),
                                                      std::move(labels), task.supply, size);
}

}  // namespace feedline
