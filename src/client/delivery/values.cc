#include "client/delivery/values.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/json/json.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "feedline/wire/tensor.pb.h"
#include "reactor/macros.h"
#include "transfer/datasets/element_spec.h"
#include "transfer/encoding/received_element.h"
#include "transfer/encoding/varint.h"

namespace feedline {
namespace {

template <typename Stored, typename Values>
std::string Packed(const Values& values) {
  const std::vector<Stored> packed(values.begin(), values.end());
  return {reinterpret_cast<const char*>(packed.data()), packed.size() * sizeof(Stored)};
}

// TensorFlow widens the narrow integers to 32 bits.
std::string PackedIntegers(const wire::TypedTensor& tensor) {
  switch (tensor.dtype()) {
    case wire::DT_INT32:
    case wire::DT_QINT32:
      return Packed<int32_t>(tensor.int_val());
    case wire::DT_INT16:
    case wire::DT_UINT16:
    case wire::DT_QINT16:
    case wire::DT_QUINT16:
      return Packed<uint16_t>(tensor.int_val());
    default:
      return Packed<uint8_t>(tensor.int_val());
  }
}

// A tensor has its values in one of these fields, and the others are empty.
std::string ContentOf(const wire::TypedTensor& tensor) {
  std::string content;
  for (const std::string& value : tensor.string_val()) AppendVarint(content, value.size());
  for (const std::string& value : tensor.string_val()) content += value;
  absl::StrAppend(&content, tensor.tensor_content(), tensor.float8_val(), PackedIntegers(tensor),
                  Packed<float>(tensor.float_val()), Packed<double>(tensor.double_val()),
                  Packed<float>(tensor.scomplex_val()), Packed<double>(tensor.dcomplex_val()),
                  Packed<int64_t>(tensor.int64_val()), Packed<uint8_t>(tensor.bool_val()),
                  Packed<uint16_t>(tensor.half_val()), Packed<uint32_t>(tensor.uint32_val()),
                  Packed<uint64_t>(tensor.uint64_val()));
  return content;
}

absl::Status BadLengths() {
  return absl::DataLossError("A worker sent strings whose lengths do not match their bytes.");
}

}  // namespace

void EnsureBlock(Tensor& tensor) {
  if (tensor.block != nullptr || tensor.data.empty()) return;
  absl::Cord copy = NewAlignedCord(tensor.data.size(), tensor.block);
  char* next = tensor.block;
  for (const std::string_view chunk : tensor.data.Chunks()) next += chunk.copy(next, chunk.size());
  tensor.data = std::move(copy);
}

absl::StatusOr<std::vector<std::string_view>> SplitValues(Tensor& tensor) {
  FL_RETURN_IF_ERROR(CheckShape(tensor));
  std::string_view rest = tensor.data.Flatten();
  if (rest.size() > INT32_MAX) return BadLengths();
  std::vector<uint64_t> lengths(
      std::accumulate(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies()));
  google::protobuf::io::CodedInputStream header(reinterpret_cast<const uint8_t*>(rest.data()),
                                                static_cast<int>(rest.size()));
  for (uint64_t& length : lengths) {
    if (!header.ReadVarint64(&length)) return BadLengths();
  }
  rest.remove_prefix(header.CurrentPosition());
  std::vector<std::string_view> values;
  values.reserve(lengths.size());
  for (const uint64_t length : lengths) {
    if (length > rest.size()) return BadLengths();
    values.push_back(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  if (!rest.empty()) return BadLengths();
  return values;
}

absl::StatusOr<Tensors> UnpackVariant(std::string_view value) {
  wire::VariantValue variant;
  if (!variant.ParseFromString(value))
    return absl::DataLossError("A worker sent a variant that does not parse.");
  Tensors tensors;
  for (const wire::TypedTensor& typed : variant.tensors()) {
    Tensor& tensor = tensors.emplace_back(Tensor{.dtype = typed.dtype()});
    for (const auto& dim : typed.tensor_shape().dim()) tensor.shape.push_back(dim.size());
    tensor.data = ContentOf(typed);
    FL_RETURN_IF_ERROR(CheckShape(tensor));
  }
  return tensors;
}

absl::Status CheckTypes(const Tensors& element, std::span<const int> dtypes) {
  if (std::ranges::equal(element, dtypes, {}, &Tensor::dtype)) return absl::OkStatus();
  const auto name = [](std::string* text, int dtype) {
    wire::DataType_IsValid(dtype) ? absl::StrAppend(text, wire::DataType_Name(dtype))
                                  : absl::StrAppend(text, "type ", dtype);
  };
  std::vector<int> found;
  std::ranges::transform(element, std::back_inserter(found), &Tensor::dtype);
  return absl::InvalidArgumentError(
      absl::StrCat("The dataset's elements are (", absl::StrJoin(found, ", ", name),
                   "), but element_spec says (", absl::StrJoin(dtypes, ", ", name),
                   "). Pass the spec of the registered dataset."));
}

std::string SerializeTensor(const Tensor& tensor) {
  wire::Tensor message;
  message.set_dtype(static_cast<wire::DataType>(tensor.dtype));
  for (const int64_t size : tensor.shape) message.mutable_tensor_shape()->add_dim()->set_size(size);
  absl::CopyCordToString(tensor.data, message.mutable_tensor_content());
  return message.SerializeAsString();
}

absl::StatusOr<std::string> ElementSpecAsJson(std::string_view element_spec) {
  FL_ASSIGN_OR_RETURN(const wire::StructuredValue spec, ParseElementSpec(element_spec));
  std::string json;
  FL_RETURN_IF_ERROR(google::protobuf::json::MessageToJsonString(
      spec, &json, {.always_print_enums_as_ints = true, .preserve_proto_field_names = true}));
  return json;
}

}  // namespace feedline
