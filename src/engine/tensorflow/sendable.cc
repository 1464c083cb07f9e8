#include "engine/tensorflow/sendable.h"

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "tensorflow/core/framework/variant.h"
#include "tensorflow/core/framework/variant_op_registry.h"
#include "tensorflow/core/framework/variant_tensor_data.h"

namespace feedline {
namespace {

namespace tf = ::tensorflow;

absl::Status Unsendable(std::string_view what, std::string_view remedy) {
  return absl::InvalidArgumentError(absl::StrCat("The dataset's elements hold ", what,
                                                 ", which cannot be sent or saved. ", remedy));
}

absl::Status CheckVariant(const tf::Variant& value) {
  const std::string type = value.TypeName();
  // These are common, and hold only numbers and strings.
  if (value.is_empty() || type == "RaggedTensorVariant" ||
      type == "tensorflow.data.CompressedElement")
    return absl::OkStatus();
  if (type == "tensorflow::DatasetVariantWrapper") {
    return Unsendable("a dataset",
                      "Turn each into tensors first, as window(n).flat_map(lambda w: w.batch(n)) "
                      "does, or make them after reading.");
  }
  if (tf::UnaryVariantOpRegistry::Global()->GetDecodeFn(type) == nullptr) {
    return Unsendable(absl::StrCat("a variant of the type ", type),
                      "Map it to dense, ragged or sparse tensors.");
  }
  // Such as an optional or a list. Its tensors are shared, and not copied.
  tf::VariantTensorData contents;
  value.Encode(&contents);
  for (const tf::Tensor& inner : contents.tensors()) FL_RETURN_IF_ERROR(CheckSendable(inner));
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckSendable(const tf::Tensor& tensor) {
  if (tensor.dtype() == tf::DT_RESOURCE) {
    return Unsendable("the handle of a resource, such as a variable, a table or an iterator",
                      "Map it to the values that it holds.");
  }
  if (tensor.dtype() != tf::DT_VARIANT) return absl::OkStatus();
  const auto values = tensor.unaligned_flat<tf::Variant>();
  for (int64_t i = 0; i < values.size(); ++i) FL_RETURN_IF_ERROR(CheckVariant(values(i)));
  return absl::OkStatus();
}

}  // namespace feedline
