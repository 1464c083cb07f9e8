#include <utility>

#include "engine/files.h"
#include "engine/module_loader.h"
#include "engine/synthetic/synthetic_engine.h"
#include "engine/tensorflow/module.h"
#include "engine/units.h"
#include "feedline/engine.h"
#include "reactor/macros.h"
#include "transfer/datasets/dataset_kind.h"

namespace feedline {
namespace {

absl::StatusOr<EngineWithFiles*> TensorFlow() {
  FL_ASSIGN_OR_RETURN(void* entry, FindInTensorFlowModule(kTensorFlowEntryPoint));
  return reinterpret_cast<decltype(&FeedlineTensorFlowEngine)>(entry)();
}

class DefaultEngine final : public Engine, public UnitEngine {
 public:
  absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) override {
    FL_ASSIGN_OR_RETURN(Engine * engine, EngineFor(spec.graph));
    return engine->Build(std::move(spec));
  }

  absl::StatusOr<SplitSources> MakeSplitSources(std::string_view graph) override {
    FL_ASSIGN_OR_RETURN(Engine * engine, EngineFor(graph));
    return engine->MakeSplitSources(graph);
  }

  absl::StatusOr<std::optional<UnitPlan>> PlanUnits(const PlanRequest& request) override {
    if (KindOfGraph(request.graph) == DatasetKind::kCustom) return std::nullopt;
    FL_ASSIGN_OR_RETURN(Engine * engine, EngineFor(request.graph));
    auto* divider = dynamic_cast<UnitEngine*>(engine);
    return divider == nullptr ? std::nullopt : divider->PlanUnits(request);
  }

  absl::StatusOr<std::unique_ptr<UnitPipeline>> BuildUnits(PipelineSpec spec,
                                                           UnitTask task) override {
    FL_ASSIGN_OR_RETURN(Engine * engine, EngineFor(spec.graph));
    auto* divider = dynamic_cast<UnitEngine*>(engine);
    if (divider == nullptr)
      return absl::UnimplementedError("This worker's engine cannot run the dataset in units.");
    return divider->BuildUnits(std::move(spec), std::move(task));
  }

  void WarmUp(std::string_view graph) override {
    if (const absl::StatusOr<Engine*> engine = EngineFor(graph); engine.ok())
      (*engine)->WarmUp(graph);
  }

  absl::Status LoadOpLibrary(const std::string& path) override {
    FL_ASSIGN_OR_RETURN(Engine * engine, TensorFlow());
    return engine->LoadOpLibrary(path);
  }

 private:
  absl::StatusOr<Engine*> EngineFor(std::string_view graph) {
    const DatasetKind kind = KindOfGraph(graph);
    if (kind == DatasetKind::kSynthetic) return &synthetic_;
    if (kind == DatasetKind::kCustom) {
      return absl::FailedPreconditionError(
          "The dataset is a CustomDataset, but this server has only the default engine. Set "
          "Environment::engine on every worker, and for dynamic sharding on the dispatcher.");
    }
    return TensorFlow();
  }

  SyntheticEngine synthetic_;
};

}  // namespace

std::shared_ptr<Engine> NewDefaultEngine() { return std::make_shared<DefaultEngine>(); }

absl::StatusOr<std::shared_ptr<Files>> FilesFor(Engine& engine, const std::string& path) {
  if (auto* with_files = dynamic_cast<EngineWithFiles*>(&engine))
    return with_files->OwnFilesFor(path);
  if (IsLocalPath(path)) return LocalFiles();
  FL_ASSIGN_OR_RETURN(EngineWithFiles * tensorflow, TensorFlow());
  return tensorflow->OwnFilesFor(path);
}

}  // namespace feedline
