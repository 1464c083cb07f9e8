#include <dlfcn.h>

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "engine/tensorflow/checkpoints.h"
#include "engine/tensorflow/graph_edits.h"
#include "engine/tensorflow/internals.h"
#include "engine/tensorflow/module.h"
#include "engine/tensorflow/named_files.h"
#include "engine/tensorflow/op_check.h"
#include "engine/tensorflow/op_threads.h"
#include "engine/tensorflow/pace_model.h"
#include "engine/tensorflow/remedies.h"
#include "engine/tensorflow/sendable.h"
#include "engine/tensorflow/tensorflow_files.h"
#include "engine/tensorflow/units/graph_units.h"
#include "feedline/mutex.h"
#include "reactor/macros.h"
#include "tensorflow/c/c_api.h"
#include "tensorflow/core/common_runtime/device_factory.h"
#include "tensorflow/core/data/serialization_utils.h"
#include "tensorflow/core/data/service/graph_rewriters.h"
#include "tensorflow/core/data/standalone.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/dataset.pb.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor.pb.h"
#include "tensorflow/core/framework/tensor_util.h"
#include "tensorflow/core/framework/variant_tensor_data.h"
#include "tensorflow/core/platform/cpu_info.h"

namespace feedline {
namespace {

namespace tf = ::tensorflow;
using tf::data::standalone::Dataset;
using Providers = std::vector<std::unique_ptr<tf::data::SplitProvider>>;

constexpr std::string_view kWorker = "worker";
constexpr std::string_view kDispatcher = "dispatcher";

// Everything that an Element's views point into.
struct ElementStorage {
  std::vector<tf::Tensor> tensors;
  // Variants have no flat buffer, so they are serialized. Reserved once, so entries never move.
  std::vector<tf::TensorProto> serialized;
};

Component Borrow(const tf::Tensor& tensor, ElementStorage& storage) {
  Component component{.dtype = tensor.dtype(), .shape = tensor.shape().dim_sizes()};
  if (tensor.dtype() == tf::DT_STRING) {
    const auto values = tensor.flat<tf::tstring>();
    component.data.assign(values.data(), values.data() + values.size());
  } else if (tf::DataTypeCanUseMemcpy(tensor.dtype())) {
    component.data.push_back(tensor.tensor_data());
  } else {
    storage.serialized.reserve(storage.tensors.size());
    tensor.AsProtoTensorContent(&storage.serialized.emplace_back());
    component.data.push_back(storage.serialized.back().tensor_content());
  }
  return component;
}

std::optional<Element::Compressed> BorrowCompressed(const std::vector<tf::Tensor>& tensors) {
  if (tensors.size() != 1 || tensors[0].dtype() != tf::DT_VARIANT || tensors[0].dims() != 0) {
    return std::nullopt;
  }
  const auto* compressed = tensors[0].scalar<tf::Variant>()().get<tf::data::CompressedElement>();
  if (compressed == nullptr) return std::nullopt;
  tf::data::CompressedElement metadata;
  *metadata.mutable_component_metadata() = compressed->component_metadata();
  metadata.set_version(compressed->version());
  return Element::Compressed{compressed->data(), metadata.SerializeAsString()};
}

// A dataset that holds no thread while nothing reads it.
class RestingDataset {
 public:
  static absl::StatusOr<std::shared_ptr<Dataset>> FromGraph(const tf::GraphDef& graph,
                                                            std::string_view role) {
    FL_RETURN_IF_ERROR(WithRemedy(CheckInputsAreHere(graph), role));
    const auto resting = std::make_shared<RestingDataset>();
    Dataset::Params params;
    params.session_options.config.set_inter_op_parallelism_threads(1);
    FL_RETURN_IF_ERROR(WithRemedy(Dataset::FromGraph(params, graph, &resting->dataset_), role));
    tf_internals::ReplaceOpThreads(*resting->dataset_,
                                   std::bind_front(&OpThreads::Schedule, &resting->threads_));
    return std::shared_ptr<Dataset>(resting, resting->dataset_.get());
  }

  // Ops that are winding up use the dataset, whose destructor may run more.
  ~RestingDataset() { threads_.Drain(); }

 private:
  OpThreads threads_;
  std::unique_ptr<Dataset> dataset_;
};

class TensorFlowPipeline final : public Pipeline {
 public:
  TensorFlowPipeline(std::shared_ptr<Dataset> dataset,
                     std::unique_ptr<tf::data::standalone::Iterator> iterator,
                     std::vector<SourceAsProvider*> providers, bool only_components,
                     PaceModel::Options pace)
      : dataset_(std::move(dataset)),
        iterator_(std::move(iterator)),
        providers_(std::move(providers)),
        only_components_(only_components),
        pace_(pace) {}

  absl::StatusOr<std::optional<Element>> Next() override {
    const auto storage = std::make_shared<ElementStorage>();
    bool ended = false;
    FL_RETURN_IF_ERROR(WithRemedy(iterator_->GetNext(&storage->tensors, &ended), kWorker));
    if (ended) return std::nullopt;
    Element element{.owner = storage};
    if (!only_components_) element.compressed = BorrowCompressed(storage->tensors);
    if (!element.compressed.has_value()) {
      for (tf::Tensor& tensor : storage->tensors) {
        FL_RETURN_IF_ERROR(CheckSendable(tensor));
        // The queue would keep the parent's buffer alive without counting it.
        if (tf_internals::IsSmallSlice(tensor)) tensor = tf::tensor::DeepCopy(tensor);
        element.components.push_back(Borrow(tensor, *storage));
      }
    }
    return element;
  }

  void Cancel() override { tf_internals::CancelIterators(*dataset_); }

  absl::StatusOr<Checkpoint> Save() override { return SaveIterator(*iterator_, providers_); }

  absl::Status Restore(const Checkpoint& checkpoint) override {
    return RestoreIterator(checkpoint, *iterator_, providers_);
  }

  int64_t size() const override { return dataset_->Get()->Cardinality({}); }

  absl::Duration modelled_time_per_element() const override {
    const std::shared_ptr<tf::data::model::Model> model = iterator_->model();
    const auto root = model == nullptr ? nullptr : model->output();
    return root == nullptr ? absl::ZeroDuration() : pace_.Update(*root);
  }

 private:
  // In this order: the iterator must go before its dataset.
  const std::shared_ptr<Dataset> dataset_;
  const std::unique_ptr<tf::data::standalone::Iterator> iterator_;
  // The iterator owns them.
  const std::vector<SourceAsProvider*> providers_;
  const bool only_components_;
  mutable PaceModel pace_;
};

// On a dispatcher: offers a dataset's own splits.
class ProviderAsSource final : public SplitSource {
 public:
  ProviderAsSource(std::shared_ptr<Dataset> dataset,
                   std::unique_ptr<tf::data::SplitProvider> provider)
      : dataset_(std::move(dataset)),
        provider_(std::move(provider)),
        size_(provider_->Cardinality()) {}

  absl::StatusOr<std::optional<Split>> Next() override {
    tf::Tensor split;
    bool ended = false;
    FL_RETURN_IF_ERROR(WithRemedy(provider_->GetNext(&split, &ended), kDispatcher));
    if (ended) return std::nullopt;
    tf::TensorProto serialized;
    split.AsProtoTensorContent(&serialized);
    return serialized.SerializeAsString();
  }

  absl::Status Reset() override { return provider_->Reset(); }

  // A bookmark is the provider's checkpoint, whose keys all share one prefix and so one block.
  std::string Bookmark() override {
    tf::data::VariantTensorDataWriter writer;
    if (!provider_->Save(CheckpointKey, &writer).ok()) return "";
    std::vector<const tf::VariantTensorData*> blocks;
    writer.GetData(&blocks);
    return blocks.size() == 1 ? blocks[0]->SerializeAsString() : "";
  }

  absl::Status GoTo(const std::string& bookmark) override {
    tf::VariantTensorData block;
    if (!block.ParseFromString(bookmark))
      return absl::DataLossError("The bookmark is not a checkpoint.");
    tf::data::VariantTensorDataReader reader({&block});
    return provider_->Restore(CheckpointKey, &reader);
  }

  void Cancel() override { provider_->Cancel(); }
  int64_t size() const override { return size_; }

 private:
  static std::string CheckpointKey(const std::string& name) {
    return tf::data::FullName("Splits", name);
  }

  const std::shared_ptr<Dataset> dataset_;
  const std::unique_ptr<tf::data::SplitProvider> provider_;
  // Asked once, since some providers list files to answer.
  const int64_t size_;
};

absl::StatusOr<tf::GraphDef> KeepShard(const tf::GraphDef& graph, const StaticShard& shard) {
  tf::data::TaskDef task;
  task.mutable_processing_mode_def()->set_sharding_policy(
      static_cast<tf::data::ProcessingModeDef::ShardingPolicy>(shard.policy));
  task.set_num_workers(shard.count);
  task.set_worker_index(shard.index);
  FL_ASSIGN_OR_RETURN(auto rewriter, tf::data::AutoShardRewriter::Create(task));
  return rewriter.ApplyAutoShardRewrite(graph);
}

// Runs a function of TensorFlow's C interface, and returns its status.
absl::Status CallC(const auto& function) {
  const std::unique_ptr<TF_Status, decltype(&TF_DeleteStatus)> status(TF_NewStatus(),
                                                                      TF_DeleteStatus);
  function(status.get());
  return {static_cast<absl::StatusCode>(TF_GetCode(status.get())), TF_Message(status.get())};
}

struct WorkerGraph {
  tf::GraphDef graph;
  bool only_components = false;
  absl::Duration sleep;
};

absl::StatusOr<WorkerGraph> ReadWorkerGraph(const PipelineSpec& spec) {
  FL_ASSIGN_OR_RETURN(tf::GraphDef graph, ParseDatasetGraph(spec.graph));
  FL_RETURN_IF_ERROR(CheckNoPythonOps(graph));
  FL_RETURN_IF_ERROR(FitOpsToThisVersion(graph));
  // Without the client's map, a compressed element is the user's own data, like any variant.
  const bool bypassed = spec.skip_compression && BypassCompressionMap(graph);
  if (spec.shard.has_value()) {
    FL_ASSIGN_OR_RETURN(graph, KeepShard(graph, *spec.shard));
  }
  const absl::Duration sleep = SleepIn(graph);
  return WorkerGraph{std::move(graph), bypassed || spec.for_snapshot, sleep};
}

absl::StatusOr<std::unique_ptr<Pipeline>> RunGraph(tf::GraphDef& graph, PipelineSpec& spec,
                                                   bool only_components, absl::Duration sleep) {
  NameFilesInErrors(graph);
  LimitResources(graph, spec.autotune_ram_budget, spec.cpus, spec.for_snapshot);
  FL_ASSIGN_OR_RETURN(std::shared_ptr<Dataset> dataset, RestingDataset::FromGraph(graph, kWorker));

  Providers providers;
  std::vector<SourceAsProvider*> lent;
  for (std::unique_ptr<SplitSource>& source : spec.split_sources) {
    auto provider = std::make_unique<SourceAsProvider>(std::move(source));
    lent.push_back(provider.get());
    providers.push_back(std::move(provider));
  }
  std::unique_ptr<tf::data::standalone::Iterator> iterator;
  FL_RETURN_IF_ERROR(WithRemedy(dataset->MakeIterator(std::move(providers), &iterator), kWorker));
  const PaceModel::Options pace{spec.cpus > 0 ? spec.cpus : tf::port::MaxParallelism(), sleep};
  return std::make_unique<TensorFlowPipeline>(std::move(dataset), std::move(iterator),
                                              std::move(lent), only_components, pace);
}

class TensorFlowEngine final : public EngineWithFiles, public UnitEngine {
 public:
  absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) override {
    FL_ASSIGN_OR_RETURN(WorkerGraph read, ReadWorkerGraph(spec));
    return RunGraph(read.graph, spec, read.only_components, read.sleep);
  }

  absl::StatusOr<std::optional<UnitPlan>> PlanUnits(const PlanRequest& request) override {
    FL_ASSIGN_OR_RETURN(tf::GraphDef graph, ParseDatasetGraph(request.graph));
    FL_RETURN_IF_ERROR(FitOpsToThisVersion(graph));
    if (request.shard.has_value()) {
      FL_RETURN_IF_ERROR(CheckNoPythonOps(graph));
      // The shard's place depends on the last stage, so this must be the graph that will be built.
      if (request.skip_compression) BypassCompressionMap(graph);
      FL_ASSIGN_OR_RETURN(graph, KeepShard(graph, *request.shard));
    }
    return PlanGraph(std::move(graph), request);
  }

  absl::StatusOr<std::unique_ptr<UnitPipeline>> BuildUnits(PipelineSpec spec,
                                                           UnitTask task) override {
    FL_ASSIGN_OR_RETURN(WorkerGraph read, ReadWorkerGraph(spec));
    return RunGraphOnUnits(std::move(read.graph), task, [&](tf::GraphDef& graph) {
      return RunGraph(graph, spec, read.only_components, read.sleep);
    });
  }

  absl::StatusOr<SplitSources> MakeSplitSources(std::string_view bytes) override {
    FL_ASSIGN_OR_RETURN(tf::GraphDef graph, ParseDatasetGraph(bytes));
    FL_RETURN_IF_ERROR(FitOpsToThisVersion(graph));
    FL_ASSIGN_OR_RETURN(const std::shared_ptr<Dataset> dataset,
                        RestingDataset::FromGraph(graph, kDispatcher));

    Providers providers;
    FL_RETURN_IF_ERROR(WithRemedy(dataset->MakeSplitProviders(&providers), kDispatcher));
    SplitSources sources;
    for (std::unique_ptr<tf::data::SplitProvider>& provider : providers) {
      sources.push_back(std::make_unique<ProviderAsSource>(dataset, std::move(provider)));
    }
    return sources;
  }

  // The first device starts the threads that all share, which inherit their starter's priority.
  void WarmUp(std::string_view /*graph*/) override {
    std::call_once(
        warm_, [] { tf::DeviceFactory::NewDevice("CPU", {}, "/job:localhost/replica:0/task:0"); });
  }

  absl::StatusOr<std::shared_ptr<Files>> OwnFilesFor(const std::string& /*path*/) override {
    return TensorFlowFiles();
  }

  absl::Status LoadOpLibrary(const std::string& path) override {
    // Servers in one process share this engine, and a file system can be registered only once.
    MutexLock lock(mutex_);
    void* library = nullptr;
    FL_RETURN_IF_ERROR(CallC(
        [&](TF_Status* status) { TF_DeleteLibraryHandle(TF_LoadLibrary(path.c_str(), status)); }));
    FL_RETURN_IF_ERROR(tf::Env::Default()->LoadDynamicLibrary(path.c_str(), &library));
    if (!libraries_.insert(library).second) return absl::OkStatus();
    // Loading runs C++ registrations. A file system written to the C interface needs this call too.
    if (dlsym(library, "TF_InitPlugin") == nullptr) return absl::OkStatus();
    return CallC([&](TF_Status* status) { TF_RegisterFilesystemPlugin(path.c_str(), status); });
  }

 private:
  std::once_flag warm_;
  Mutex mutex_;
  std::set<void*> libraries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

EngineWithFiles* FeedlineTensorFlowEngine() {
  static absl::NoDestructor<TensorFlowEngine> engine;
  return engine.get();
}

}  // namespace feedline
