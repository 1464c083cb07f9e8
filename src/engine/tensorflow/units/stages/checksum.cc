#include "engine/tensorflow/units/stages/checksum.h"

#include <string_view>

#include "tensorflow/core/framework/variant.h"
#include "tensorflow/core/framework/variant_tensor_data.h"
#include "tensorflow/core/platform/fingerprint.h"
#include "units/mix.h"

namespace feedline::tf_units {
namespace {

// Abseil's CRC-32C is several times slower, where it was built without the processor's help.
uint64_t WithBytes(uint64_t before, std::string_view bytes) {
  return Scramble(before) ^ tensorflow::Fingerprint64(bytes);
}

uint64_t WithVariant(uint64_t before, const tensorflow::Variant& value) {
  if (value.is_empty() || value.TypeName() == "tensorflow::DatasetVariantWrapper") return before;
  tensorflow::VariantTensorData contents;
  value.Encode(&contents);
  return Mix(WithBytes(before, contents.metadata_string()), ChecksumOf(contents.tensors()));
}

}  // namespace

uint32_t ChecksumOf(absl::Span<const tensorflow::Tensor> tensors) {
  uint64_t hash = 0;
  for (const tensorflow::Tensor& tensor : tensors) {
    if (tensorflow::DataTypeCanUseMemcpy(tensor.dtype())) {
      hash = WithBytes(hash, tensor.tensor_data());
    } else if (tensor.dtype() == tensorflow::DT_STRING) {
      const auto texts = tensor.unaligned_flat<tensorflow::tstring>();
      for (int64_t i = 0; i < texts.size(); ++i) hash = WithBytes(hash, texts(i));
    } else if (tensor.dtype() == tensorflow::DT_VARIANT) {
      const auto values = tensor.unaligned_flat<tensorflow::Variant>();
      for (int64_t i = 0; i < values.size(); ++i) hash = WithVariant(hash, values(i));
    }
  }
  return static_cast<uint32_t>(hash);
}

}  // namespace feedline::tf_units
