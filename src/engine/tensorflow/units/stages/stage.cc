#include "engine/tensorflow/units/stages/stage.h"

#include <atomic>
#include <map>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "feedline/mutex.h"
#include "reactor/macros.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/platform/random.h"

namespace feedline::tf_units {
namespace {

constexpr const char* kStageOp = "FeedlineStageDataset";

// Thread-safe. Its ids are random, so that no registered graph can name another pipeline's stage.
class StageRegistry {
 public:
  static StageRegistry& Get() {
    static absl::NoDestructor<StageRegistry> registry;
    return *registry;
  }

  int64_t Add(Stage stage) {
    const auto id = static_cast<int64_t>(tf::random::New64());
    MutexLock lock(mutex_);
    stages_[id] = std::make_shared<const Stage>(std::move(stage));
    return id;
  }

  std::shared_ptr<const Stage> Find(int64_t id) {
    MutexLock lock(mutex_);
    const auto found = stages_.find(id);
    return found == stages_.end() ? nullptr : found->second;
  }

  void Remove(int64_t id) {
    MutexLock lock(mutex_);
    stages_.erase(id);
  }

 private:
  Mutex mutex_;
  std::map<int64_t, std::shared_ptr<const Stage>> stages_ ABSL_GUARDED_BY(mutex_);
};

class StageDataset final : public tf::data::DatasetBase {
 public:
  StageDataset(tf::OpKernelContext* context, int64_t id, std::shared_ptr<const Stage> stage,
               std::vector<const DatasetBase*> inputs, int64_t key)
      : DatasetBase(tf::data::DatasetContext(context)),
        id_(id),
        stage_(std::move(stage)),
        inputs_(std::move(inputs)),
        key_(key),
        types_(inputs_[0]->output_dtypes()),
        shapes_(inputs_[0]->output_shapes()) {
    for (const DatasetBase* input : inputs_) input->Ref();
    if (stage_->change.drops_last && !types_.empty() && !shapes_.empty()) {
      types_.pop_back();
      shapes_.pop_back();
    }
    if (stage_->change.appends_integer) {
      types_.push_back(tf::DT_INT64);
      shapes_.emplace_back();
    }
    // Several inputs may differ in their shapes.
    if (inputs_.size() > 1) shapes_.assign(shapes_.size(), {});
  }

  ~StageDataset() override {
    for (const DatasetBase* input : inputs_) input->Unref();
  }

  const tf::DataTypeVector& output_dtypes() const override { return types_; }
  const std::vector<tf::PartialTensorShape>& output_shapes() const override { return shapes_; }
  std::string DebugString() const override { return stage_->name; }
  absl::Status InputDatasets(std::vector<const DatasetBase*>* inputs) const override {
    inputs->insert(inputs->end(), inputs_.begin(), inputs_.end());
    return absl::OkStatus();
  }
  absl::Status CheckExternalState() const override { return absl::OkStatus(); }

 private:
  IteratorPointer MakeIteratorInternal(const std::string& prefix) const override {
    return stage_->new_iterator(
        {{this, absl::StrCat(prefix, "::", stage_->name)}, inputs_, key_, iterators_++});
  }

  absl::Status AsGraphDefInternal(tf::data::SerializationContext* context,
                                  DatasetGraphDefBuilder* builder,
                                  tf::Node** output) const override {
    std::vector<tf::Node*> inputs(inputs_.size());
    for (size_t i = 0; i < inputs.size(); ++i)
      FL_RETURN_IF_ERROR(builder->AddInputDataset(context, inputs_[i], &inputs[i]));
    tf::Node* key = nullptr;
    FL_RETURN_IF_ERROR(builder->AddScalar(key_, &key));
    return builder->AddDataset(this, {{1, key}}, {{0, inputs}},
                               {{"stage", builder->BuildAttrValue(id_)}}, output);
  }

  const int64_t id_;
  const std::shared_ptr<const Stage> stage_;
  const std::vector<const DatasetBase*> inputs_;
  const int64_t key_;
  tf::DataTypeVector types_;
  std::vector<tf::PartialTensorShape> shapes_;
  mutable std::atomic<int64_t> iterators_ = 0;
};

class StageOp final : public tf::data::DatasetOpKernel {
 public:
  explicit StageOp(tf::OpKernelConstruction* context) : DatasetOpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("stage", &id_));
    stage_ = StageRegistry::Get().Find(id_);
    OP_REQUIRES(context, stage_ != nullptr,
                absl::InvalidArgumentError(
                    absl::StrCat("Only Feedline's workers may add ", kStageOp, " to a graph.")));
  }

 private:
  void MakeDataset(tf::OpKernelContext* context, tf::data::DatasetBase** output) override {
    std::vector<const tf::data::DatasetBase*> inputs;
    for (int i = 0; i + 1 < context->num_inputs(); ++i) {
      tf::data::DatasetBase* input = nullptr;
      OP_REQUIRES_OK(context, tf::data::GetDatasetFromVariantTensor(context->input(i), &input));
      inputs.push_back(input);
    }
    int64_t key = 0;
    OP_REQUIRES_OK(context, tf::data::ParseScalarArgument(context, "key", &key));
    *output = new StageDataset(context, id_, stage_, std::move(inputs), key);
  }

  int64_t id_ = 0;
  std::shared_ptr<const Stage> stage_;
};

// The kernel ignores the last two attributes, but some rewrites copy them to their own nodes.
REGISTER_OP(kStageOp)
    .Input("input_datasets: N * variant")
    .Input("key: int64")
    .Output("handle: variant")
    .Attr("N: int >= 1")
    .Attr("stage: int")
    .Attr("output_types: list(type)")
    .Attr("output_shapes: list(shape)")
    .SetIsStateful()
    .SetShapeFn(tf::shape_inference::ScalarShape);
REGISTER_KERNEL_BUILDER(Name(kStageOp).Device(tf::DEVICE_CPU), StageOp);

absl::Status NoCheckpoints() {
  return absl::UnimplementedError("A pipeline that reads units has no iterator checkpoints.");
}

}  // namespace

std::shared_ptr<tf::data::model::Node> StageIterator::CreateNode(
    tf::data::IteratorContext* /*context*/, tf::data::model::Node::Args args) const {
  return tf::data::model::MakeKnownRatioNode(std::move(args), 1);
}

absl::Status StageIterator::SaveInternal(tf::data::SerializationContext* /*context*/,
                                         tf::data::IteratorStateWriter* /*writer*/) {
  return NoCheckpoints();
}

absl::Status StageIterator::RestoreInternal(tf::data::IteratorContext* /*context*/,
                                            tf::data::IteratorStateReader* /*reader*/) {
  return NoCheckpoints();
}

StageSet::~StageSet() {
  for (const int64_t id : ids_) StageRegistry::Get().Remove(id);
}

tf::NodeDef StageSet::Add(Stage stage, const std::vector<std::string>& inputs,
                          const std::string& key) {
  tf::NodeDef node;
  node.set_op(kStageOp);
  for (const std::string& input : inputs) node.add_input(input);
  node.add_input(key);
  auto& attributes = *node.mutable_attr();
  attributes["N"].set_i(static_cast<int64_t>(inputs.size()));
  attributes["stage"].set_i(ids_.emplace_back(StageRegistry::Get().Add(std::move(stage))));
  attributes["output_types"].mutable_list()->add_type(tf::DT_VARIANT);
  attributes["output_shapes"].mutable_list()->add_shape()->set_unknown_rank(true);
  return node;
}

}  // namespace feedline::tf_units
