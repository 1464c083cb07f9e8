#include "engine/tensorflow/units/stages/draw_ops.h"

#include <memory>
#include <vector>

#include "engine/tensorflow/units/graph/nodes.h"
#include "reactor/macros.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/node_def_util.h"
#include "tensorflow/core/framework/node_properties.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/public/version.h"
#include "units/mix.h"

namespace feedline::tf_units {
namespace {

constexpr const char* kKeyedOp = "FeedlineKeyedDraw";
constexpr const char* kMixOp = "FeedlineMix";

// The base of both kernels. The key is their first input.
class SaltedKernel : public tf::OpKernel {
 public:
  explicit SaltedKernel(tf::OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("salt", &salt_));
  }

  void Compute(tf::OpKernelContext* context) final {
    const tf::Tensor& key = context->input(0);
    OP_REQUIRES(context, key.NumElements() == 1,
                absl::InvalidArgumentError("A key is one number."));
    OP_REQUIRES_OK(context, Draw(*context, Mix(salt_, key.unaligned_flat<int64_t>()(0))));
  }

 private:
  virtual absl::Status Draw(tf::OpKernelContext& context, uint64_t seed) = 0;

  int64_t salt_ = 0;
};

// A kernel takes its seeds when it is made, so this makes one for each call.
class KeyedKernel final : public SaltedKernel {
 public:
  explicit KeyedKernel(tf::OpKernelConstruction* context) : SaltedKernel(context) {
    std::string bytes;
    tf::NodeDef node;
    OP_REQUIRES_OK(context, context->GetAttr("node", &bytes));
    OP_REQUIRES(context, node.ParseFromString(bytes) && node.attr().contains("seed2"),
                absl::InvalidArgumentError("The attribute `node` is not a random op."));
    OP_REQUIRES_OK(context, tf::NodeProperties::CreateFromNodeDef(std::move(node),
                                                                  tf::OpRegistry::Global(), &op_));
    OP_REQUIRES_OK(context, context->MatchSignature(WithKey(op_->input_types), op_->output_types));
  }

 private:
  static tf::DataTypeVector WithKey(tf::DataTypeVector types) {
    types.insert(types.begin(), tf::DT_INT64);
    return types;
  }

  absl::Status Draw(tf::OpKernelContext& context, uint64_t seed) override {
    tf::NodeDef node = op_->node_def;
    (*node.mutable_attr())["seed"].set_i(static_cast<int64_t>(seed));
    (*node.mutable_attr())["seed2"].set_i(static_cast<int64_t>(Scramble(seed) | 1));
    tf::OpKernel* made = nullptr;
    const absl::Status status =
        tf::CreateOpKernel(tf::DEVICE_CPU, context.device(), context.device()->GetAllocator({}),
                           context.function_library(), context.resource_manager(),
                           std::make_shared<const tf::NodeProperties>(
                               op_->op_def, std::move(node), op_->input_types, op_->output_types),
                           TF_GRAPH_DEF_VERSION, &made);
    const std::unique_ptr<tf::OpKernel> kernel(made);
    FL_RETURN_IF_ERROR(status);

    std::vector<tf::Tensor> tensors;
    std::vector<tf::TensorValue> inputs;
    tensors.reserve(context.num_inputs());
    inputs.reserve(context.num_inputs());
    for (int i = 1; i < context.num_inputs(); ++i)
      inputs.emplace_back(&tensors.emplace_back(context.input(i)));
    const std::vector<tf::AllocatorAttributes> on_host(context.num_outputs());
    tf::OpKernelContext::Params params;
    params.device = context.device();
    params.op_kernel = kernel.get();
    params.inputs = inputs;
    params.output_attr_array = on_host.data();
    params.resource_manager = context.resource_manager();
    params.runner = context.runner();
    tf::OpKernelContext inner(&params, context.num_outputs());
    kernel->Compute(&inner);
    FL_RETURN_IF_ERROR(inner.status());
    for (int i = 0; i < context.num_outputs(); ++i) {
      if (const tf::Tensor* output = inner.mutable_output(i)) context.set_output(i, *output);
    }
    return absl::OkStatus();
  }

  std::shared_ptr<const tf::NodeProperties> op_;
};

template <typename T>
class MixKernel final : public SaltedKernel {
 public:
  using SaltedKernel::SaltedKernel;
  bool IsExpensive() override { return false; }

 private:
  absl::Status Draw(tf::OpKernelContext& context, uint64_t seed) override {
    const auto values = context.input(1).unaligned_flat<T>();
    tf::Tensor* mixed = nullptr;
    FL_RETURN_IF_ERROR(context.allocate_output(0, context.input(1).shape(), &mixed));
    for (int64_t i = 0; i < values.size(); ++i) seed = Mix(seed, values(i));
    for (int64_t i = 0; i < values.size(); ++i) mixed->flat<T>()(i) = static_cast<T>(Mix(seed, i));
    return absl::OkStatus();
  }
};

REGISTER_OP(kKeyedOp)
    .Input("key: int64")
    .Input("inputs: Tin")
    .Output("output: Tout")
    .Attr("Tin: list(type) >= 0")
    .Attr("Tout: list(type)")
    .Attr("node: string")
    .Attr("salt: int")
    .SetShapeFn(tf::shape_inference::UnknownShape);
REGISTER_KERNEL_BUILDER(Name(kKeyedOp).Device(tf::DEVICE_CPU), KeyedKernel);

REGISTER_OP(kMixOp)
    .Input("key: int64")
    .Input("input: T")
    .Output("value: T")
    .Attr("T: {int32, uint32, int64}")
    .Attr("salt: int")
    .SetShapeFn([](tf::shape_inference::InferenceContext* context) {
      context->set_output(0, context->input(1));
      return absl::OkStatus();
    });
REGISTER_KERNEL_BUILDER(Name(kMixOp).Device(tf::DEVICE_CPU).TypeConstraint<int32_t>("T"),
                        MixKernel<int32_t>);
REGISTER_KERNEL_BUILDER(Name(kMixOp).Device(tf::DEVICE_CPU).TypeConstraint<uint32_t>("T"),
                        MixKernel<uint32_t>);
REGISTER_KERNEL_BUILDER(Name(kMixOp).Device(tf::DEVICE_CPU).TypeConstraint<int64_t>("T"),
                        MixKernel<int64_t>);

}  // namespace

absl::StatusOr<tf::NodeDef> KeyedOp(const tf::NodeDef& op, const std::string& key, uint64_t salt) {
  const tf::OpDef* definition = nullptr;
  FL_RETURN_IF_ERROR(tf::OpRegistry::Global()->LookUpOpDef(op.op(), &definition));
  tf::NodeDef inner = op;
  tf::AddDefaultsToNodeDef(*definition, &inner);
  // The kernel's checks only count these.
  for (std::string& input : *inner.mutable_input()) input.resize(1);
  inner.mutable_input()->DeleteSubrange(CountDataInputs(op), op.input_size() - CountDataInputs(op));
  inner.clear_experimental_debug_info();
  tf::DataTypeVector inputs;
  tf::DataTypeVector outputs;
  FL_RETURN_IF_ERROR(tf::InOutTypesForNode(inner, *definition, &inputs, &outputs));

  tf::NodeDef node = NewNode(kKeyedOp, {key});
  node.mutable_input()->MergeFrom(op.input());
  tf::AddNodeAttr("Tin", inputs, &node);
  tf::AddNodeAttr("Tout", outputs, &node);
  tf::AddNodeAttr("node", inner.SerializeAsString(), &node);
  tf::AddNodeAttr("salt", static_cast<int64_t>(salt), &node);
  return node;
}

tf::NodeDef MixNode(const std::string& value, tf::DataType type, const std::string& key,
                    uint64_t salt) {
  tf::NodeDef node = NewNode(kMixOp, {key, value});
  tf::AddNodeAttr("T", type, &node);
  tf::AddNodeAttr("salt", static_cast<int64_t>(salt), &node);
  return node;
}

}  // namespace feedline::tf_units
