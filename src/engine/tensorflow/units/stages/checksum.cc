#include "engine/tensorflow/units/stages/checksum.h"

#include <string_view>

#include "absl/crc/crc32c.h"
#include "tensorflow/core/framework/variant.h"
#include "tensorflow/core/framework/variant_tensor_data.h"

namespace feedline::tf_units {
namespace {

uint32_t WithBytes(uint32_t before, std::string_view bytes) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{before}, bytes));
}

uint32_t WithVariant(uint32_t before, const tensorflow::Variant& value) {
  if (value.is_empty() || value.TypeName() == "tensorflow::DatasetVariantWrapper") return before;
  tensorflow::VariantTensorData contents;
  value.Encode(&contents);
  return ChecksumOf(contents.tensors(), WithBytes(before, contents.metadata_string()));
}

}  // namespace

uint32_t ChecksumOf(absl::Span<const tensorflow::Tensor> tensors, uint32_t before) {
  uint32_t checksum = before;
  for (const tensorflow::Tensor& tensor : tensors) {
    if (tensorflow::DataTypeCanUseMemcpy(tensor.dtype())) {
      checksum = WithBytes(checksum, tensor.tensor_data());
    } else if (tensor.dtype() == tensorflow::DT_STRING) {
      const auto texts = tensor.unaligned_flat<tensorflow::tstring>();
      // The sizes show where one string ends and the next begins.
      for (int64_t i = 0; i < texts.size(); ++i)
        checksum = WithBytes(checksum + static_cast<uint32_t>(texts(i).size()), texts(i));
    } else if (tensor.dtype() == tensorflow::DT_VARIANT) {
      const auto values = tensor.unaligned_flat<tensorflow::Variant>();
      for (int64_t i = 0; i < values.size(); ++i) checksum = WithVariant(checksum, values(i));
    }
  }
  return checksum;
}

}  // namespace feedline::tf_units
