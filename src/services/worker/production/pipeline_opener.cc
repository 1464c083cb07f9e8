#include "services/worker/production/pipeline_opener.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/custom_units.h"
#include "engine/errors.h"
#include "engine/graph.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/worker/runtime/dispatcher_calls.h"
#include "transfer/datasets/element_spec.h"
#include "transfer/methods.h"
#include "units/reading.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

using Metadata = wire::DataServiceMetadata;

bool IsStaticallySharded(const wire::TaskDef& task) {
  const auto policy = task.processing_mode_def().sharding_policy();
  return policy != wire::ProcessingModeDef::OFF && policy != wire::ProcessingModeDef::DYNAMIC;
}

absl::Status CheckRange(const char* field, int64_t value, int64_t min, int64_t max) {
  if (value >= min && value <= max) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("The task's ", field, " is ", value,
                                                 ", but must be from ", min, " to ", max, "."));
}

// The compression that the task's clients expect.
absl::StatusOr<Metadata::Compression> EffectiveCompression(WorkerRuntime& runtime,
                                                           Metadata::Compression registered,
                                                           const wire::TaskDef& task,
                                                           const CallOptions& calls) {
  if (registered != Metadata::COMPRESSION_SNAPPY &&
      registered != Metadata::COMPRESSION_FORCED_SNAPPY) {
    return Metadata::COMPRESSION_OFF;
  }
  wire::DisableCompressionAtRuntimeRequest request;
  request.set_dataset_id(task.dataset_id());
  FL_ASSIGN_OR_RETURN(
      const auto decision,
      AskDispatcher(runtime, methods::kDisableCompressionAtRuntime, request, calls));
  return decision.compression_disabled_at_runtime() ? Metadata::COMPRESSION_OFF : registered;
}

// Queues may fill half of the limit by reading ahead, and the pipelines share the other half.
int64_t AutotuneBudget(const WorkerRuntime& runtime) {
  const size_t share = runtime.budget->limit() / 2 / std::max(runtime.running_pipelines.load(), 1);
  return static_cast<int64_t>(std::max<size_t>(share, 1));
}

absl::StatusOr<std::unique_ptr<Pipeline>> BuildForUnits(const std::shared_ptr<Engine>& engine,
                                                        PipelineSpec spec,
                                                        const wire::TaskDef& task,
                                                        std::shared_ptr<UnitSupply> supply) {
  const std::shared_ptr<UnitEngine> builder = UnitEngineFor(engine, spec.graph);
  wire::UnitPlan agreed = task.units().plan();
  if (!task.units().has_plan()) {
    std::optional<UnitPlan> own;
    if (builder != nullptr) {
      FL_ASSIGN_OR_RETURN(own, builder->PlanUnits({.graph = spec.graph,
                                                   .shard = spec.shard,
                                                   .skip_compression = spec.skip_compression}));
    }
    if (!own.has_value()) return engine->Build(std::move(spec));
    supply->Announce(*own);
    agreed = ToWire(*own);
  }
  if (builder == nullptr) {
    return absl::FailedPreconditionError(
        "The dispatcher has the default engine and this worker has another, so they divide the "
        "dataset differently. Set the same Environment::engine on all of them.");
  }
  FL_ASSIGN_OR_RETURN(UnitPlan plan, FromWire(agreed));
  const LaneRules* lane = supply->lane();
  const wire::Reading& reading = task.units().reading();
  return builder->BuildUnits(
      std::move(spec), {.plan = std::move(plan),
                        .epoch = task.units().epoch(),
                        .entropy = task.units().entropy(),
                        .salt = lane != nullptr ? lane->salt : task.task_id(),
                        .supply = std::move(supply),
                        .shard = task.worker_index(),
                        .seed = reading.has_seed() ? std::optional(reading.seed()) : std::nullopt});
}

}  // namespace

absl::Status NamingWorker(const absl::Status& error, const wire::TaskDef& task) {
  return Explained(error, absl::StrCat("On worker ", task.worker_address()));
}

absl::Status CheckTaskDefinition(const wire::TaskDef& task) {
  absl::Status status =
      CheckRange("num_split_providers", task.num_split_providers(), 0, limits::kSplitSources);
  if (task.has_num_consumers())
    status.Update(CheckRange("num_consumers", task.num_consumers(), 1, limits::kConsumers));
  status.Update(CheckRange("sharding_policy", task.processing_mode_def().sharding_policy(),
                           wire::ProcessingModeDef::ShardingPolicy_MIN,
                           wire::ProcessingModeDef::ShardingPolicy_MAX));
  status.Update(CheckReading(task.units().reading()));
  if (status.ok() && IsStaticallySharded(task)) {
    FL_RETURN_IF_ERROR(CheckRange("num_workers", task.num_workers(), 1, limits::kWorkers));
    status.Update(CheckRange("worker_index", task.worker_index(), 0, task.num_workers() - 1));
  }
  return status;
}

absl::StatusOr<OpenPipeline> OpenTaskPipeline(
    WorkerRuntime& runtime, const wire::TaskDef& task, SplitSources splits,
    std::shared_ptr<UnitSupply> units, const CallOptions& calls,
    absl::FunctionRef<absl::StatusOr<bool>(size_t)> admit) {
  wire::DatasetId dataset;
  dataset.set_dataset_id(task.dataset_id());
  // A TaskDef's path is never read: on this host it may be missing or stale.
  wire::GetDatasetDefResponse fetched;
  if (!task.has_dataset_def()) {
    // A large graph may take any time to arrive.
    CallOptions patient = calls;
    patient.attempt_timeout = absl::InfiniteDuration();
    FL_ASSIGN_OR_RETURN(
        fetched, AskDispatcher(runtime, methods::kGetDatasetDef, dataset, std::move(patient)));
  }
  const std::string& graph =
      (task.has_dataset_def() ? task.dataset_def() : fetched.dataset_def()).graph();
  FL_ASSIGN_OR_RETURN(const bool admitted, admit(graph.size()));
  if (!admitted) return OpenPipeline();

  FL_ASSIGN_OR_RETURN(const auto described,
                      AskDispatcher(runtime, methods::kGetDataServiceMetadata, dataset, calls));
  const Metadata::Compression registered = described.metadata().compression();
  FL_ASSIGN_OR_RETURN(const Metadata::Compression compression,
                      EffectiveCompression(runtime, registered, task, calls));

  // Where the map stays, TensorFlow compresses and the encoder passes its bytes through. But the
  // map would hide a variant that cannot be read back, and turn a ragged tensor's row into a dense
  // one.
  const bool map_compresses = compression == Metadata::COMPRESSION_FORCED_SNAPPY &&
                              TraitsOfElements(described.metadata().element_spec()).only_dense;
  PipelineSpec spec{.graph = graph,
                    .skip_compression = registered > Metadata::COMPRESSION_OFF && !map_compresses,
                    .split_sources = std::move(splits),
                    .autotune_ram_budget = AutotuneBudget(runtime),
                    .cpus = runtime.options.pipeline_cpus};
  // Feedline's dispatcher checked it at registration.
  if (!task.from_feedline()) FL_RETURN_IF_ERROR(CheckGraph(spec.graph));
  if (IsStaticallySharded(task)) {
    spec.shard = {static_cast<ShardingPolicy>(task.processing_mode_def().sharding_policy()),
                  task.num_workers(), task.worker_index()};
  }
  absl::StatusOr<std::unique_ptr<Pipeline>> built =
      units != nullptr
          ? BuildForUnits(runtime.options.engine, std::move(spec), task, std::move(units))
          : runtime.options.engine->Build(std::move(spec));
  if (!built.ok()) return NamingWorker(built.status(), task);
  std::unique_ptr<Pipeline> pipeline = *std::move(built);
  const int64_t size = pipeline->size();
  if (task.has_num_consumers() && size >= 0) {
    return absl::FailedPreconditionError(
        absl::StrCat("Round robin reads require that the input dataset has infinite cardinality, "
                     "but the dataset has cardinality ",
                     size, ". Add .repeat() before distributing it."));
  }
  return OpenPipeline{
      .pipeline = std::move(pipeline),
      .format = compression == Metadata::COMPRESSION_OFF ? ElementFormat::kUncompressed
                                                         : ElementFormat::kCompressed,
      .force_compression = compression == Metadata::COMPRESSION_FORCED_SNAPPY,
      // Under dynamic sharding it is the dispatcher that sees the end coming.
      .size = task.processing_mode_def().sharding_policy() == wire::ProcessingModeDef::DYNAMIC
                  ? -1
                  : size};
}

}  // namespace feedline
