#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "feedline/client.h"

// What a framework's binding needs to turn received tensors into its own, without TensorFlow.
// Malformed bytes are DATA_LOSS.
namespace feedline {

// Gives the tensor a block, by copying its bytes unless it has one.
void EnsureBlock(Tensor& tensor);

// The tensors inside one value of a variant tensor, such as a ragged tensor's splits and values.
absl::StatusOr<Tensors> UnpackVariant(std::string_view value);

// INVALID_ARGUMENT unless the element has the types that its element_spec promised.
absl::Status CheckTypes(const Tensors& element, std::span<const int> dtypes);

// A serialized tensorflow.TensorProto.
std::string SerializeTensor(const Tensor& tensor);

// DatasetInfo::element_spec in protobuf's JSON mapping, with structure.proto's field names.
absl::StatusOr<std::string> ElementSpecAsJson(std::string_view element_spec);

}  // namespace feedline
