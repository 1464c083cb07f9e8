#include "engine/tensorflow/units/cut/sizes.h"

#include <algorithm>
#include <vector>

#include "absl/numeric/int128.h"
#include "tensorflow/core/framework/tensor.pb.h"

namespace feedline::tf_units {
namespace {

int64_t SizeOrUnknown(absl::int128 size) {
  return size > INT64_MAX ? kUnknownSize : static_cast<int64_t>(size);
}

int64_t SizeOfLeaf(const tf::NodeDef& node, const GraphEditor& editor) {
  const std::string_view family = FamilyOf(node);
  if (family == "TensorDataset") return 1;
  if (family == "RandomDataset") return kEndlessSize;
  if (family == "TensorSliceDataset") {
    const tf::NodeDef* rows = editor.Producer(InputOf(node, "components"));
    if (rows == nullptr || rows->op() != "Const") return kUnknownSize;
    const tf::TensorShapeProto& shape = Attribute(*rows, "value").tensor().tensor_shape();
    return shape.dim().empty() || shape.dim(0).size() < 0 ? kUnknownSize : shape.dim(0).size();
  }
  if (family != "RangeDataset") return kUnknownSize;
  const std::optional<int64_t> start = editor.IntegerArgument(node, "start");
  const std::optional<int64_t> stop = editor.IntegerArgument(node, "stop");
  const int64_t stride = editor.IntegerArgument(node, "step").value_or(0);
  if (!start.has_value() || !stop.has_value() || stride == 0) return kUnknownSize;
  // Dataset.counter and enumerate count up to the largest integer.
  if (*stop == (stride > 0 ? INT64_MAX : INT64_MIN)) return kEndlessSize;
  const int sign = stride > 0 ? 1 : -1;
  const absl::int128 span = (absl::int128(*stop) - *start) * sign;
  return span <= 0 ? 0 : SizeOrUnknown((span - 1) / (absl::int128(stride) * sign) + 1);
}

int64_t Shorter(int64_t a, int64_t b) {
  if (a == kUnknownSize || b == kUnknownSize) return kUnknownSize;
  return a == kEndlessSize || b == kEndlessSize ? std::max(a, b) : std::min(a, b);
}

int64_t SizeOfOther(const Step& step, const std::vector<int64_t>& inputs, bool exact) {
  const std::string_view family = FamilyOf(step.node);
  if (family == "GlobalShuffleDataset") return inputs[0];
  if (family == "ConcatenateDataset" && inputs.size() == 2) {
    if (inputs[0] < 0) return inputs[0];
    return inputs[1] < 0 ? inputs[1] : SizeOrUnknown(absl::int128(inputs[0]) + inputs[1]);
  }
  const bool samples_for_ever =
      family == "DirectedInterleaveDataset" && !Attribute(step.node, "stop_on_empty_dataset").b() &&
      inputs[0] == kEndlessSize && std::ranges::count(inputs, kEndlessSize) > 1;
  return !exact && samples_for_ever ? kEndlessSize : kUnknownSize;
}

int64_t SizeOf(const Step& step, const GraphEditor& editor, bool exact) {
  if (step.inputs.empty()) return SizeOfLeaf(step.node, editor);
  std::vector<int64_t> inputs;
  inputs.reserve(step.inputs.size());
  for (const Step& input : step.inputs) inputs.push_back(SizeOf(input, editor, exact));
  int64_t size = inputs[0];
  switch (step.kind) {
    case Kind::kMap:
      // Later stages do not count a function's errors as elements.
      return exact ? kUnknownSize : size;
    case Kind::kPace:
    case Kind::kShuffle:
      return size;
    case Kind::kAssertCardinality:
      return exact ? kUnknownSize : step.count;
    case Kind::kRepeat:
      return !exact && size != 0 && step.count < 0 ? kEndlessSize : Repeated(size, step.count);
    case Kind::kTake:
      return Shorter(size, step.count);
    case Kind::kSkip:
      return size < 0 ? size : std::max<int64_t>(size - step.count, 0);
    case Kind::kShard: {
      const int64_t index = editor.IntegerArgument(step.node, "index").value_or(0);
      return size < 0 ? size : size / step.count + (index < size % step.count ? 1 : 0);
    }
    case Kind::kBatch: {
      const bool drops = editor.IntegerArgument(step.node, "drop_remainder") == 1;
      // A batch that cannot be made may use up fewer elements.
      if (exact && FamilyOf(step.node) != "BatchDataset") return kUnknownSize;
      return size < 0 ? size : size / step.count + (!drops && size % step.count != 0 ? 1 : 0);
    }
    case Kind::kZip:
      for (const int64_t other : inputs) size = Shorter(size, other);
      return size;
    case Kind::kOther:
      return SizeOfOther(step, inputs, exact);
    default:
      return kUnknownSize;
  }
}

}  // namespace

int64_t ClaimedSize(const Step& step, const GraphEditor& editor) {
  return SizeOf(step, editor, /*exact=*/false);
}

int64_t ExactSize(const Step& step, const GraphEditor& editor) {
  return SizeOf(step, editor, /*exact=*/true);
}

int64_t Repeated(int64_t size, int64_t times) {
  if (size == 0 || size == kUnknownSize) return size;
  if (size == kEndlessSize || times == kEndlessSize) return kEndlessSize;
  return SizeOrUnknown(absl::int128(size) * times);
}

}  // namespace feedline::tf_units
