#include "transfer/encoding/received_element.h"

#include <snappy.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "reactor/macros.h"
#include "transfer/encoding/varint.h"

namespace feedline {
namespace {

// A copy of 64 bytes takes three.
constexpr size_t kMaxSnappyExpansion = 22;
// TensorFlow's.
constexpr size_t kMaxRank = 254;

absl::Status Malformed(std::string_view fault) {
  return absl::DataLossError(absl::StrCat("A worker sent an element that ", fault, "."));
}

template <typename Message>
Tensor Described(const Message& message) {
  Tensor tensor{.dtype = message.dtype()};
  for (const auto& dim : message.tensor_shape().dim()) tensor.shape.push_back(dim.size());
  return tensor;
}

Tensor FromMessage(wire::Tensor& message) {
  Tensor tensor = Described(message);
  tensor.data = std::move(*message.mutable_tensor_content());
  return tensor;
}

absl::StatusOr<absl::Cord> Inflate(std::string_view block) {
  size_t size = 0;
  if (!snappy::GetUncompressedLength(block.data(), block.size(), &size) ||
      size > kMaxSnappyExpansion * block.size())
    return Malformed("is not valid Snappy");
  if (size == 0) return absl::Cord();
  char* bytes = nullptr;
  absl::Cord inflated = NewAlignedCord(size, bytes);
  if (!snappy::RawUncompress(block.data(), block.size(), bytes))
    return Malformed("is not valid Snappy");
  return inflated;
}

absl::Status Decompress(const wire::CompressedElement& compressed, Tensors& element) {
  if (compressed.version() != 0) return Malformed("is compressed in an unknown version");
  FL_ASSIGN_OR_RETURN(absl::Cord rest, Inflate(compressed.data()));
  for (const wire::CompressedElement::Component& component : compressed.component_metadata()) {
    std::string lengths;
    size_t size = 0;
    for (const uint64_t piece : component.uncompressed_bytes()) {
      if (piece > rest.size() - size) return Malformed("is shorter than its tensors");
      if (component.dtype() == wire::DT_STRING) AppendVarint(lengths, piece);
      size += piece;
    }
    Tensor& tensor = element.emplace_back(Described(component));
    tensor.data = rest.Subcord(0, size);
    rest.RemovePrefix(size);
    if (component.dtype() == wire::DT_STRING) {
      tensor.data.Prepend(std::move(lengths));
    } else if (component.dtype() == wire::DT_VARIANT || component.dtype() == wire::DT_RESOURCE) {
      wire::Tensor serialized;
      if (!serialized.ParseFromString(tensor.data)) return Malformed("holds no valid tensor");
      tensor = FromMessage(serialized);
    } else {
      OfferBlock(tensor);
    }
  }
  return rest.empty() ? absl::OkStatus() : Malformed("is longer than its tensors");
}

}  // namespace

ReceivedElement ReceivedElement::Of(wire::GetElementResponse response) {
  return {.response = std::make_unique<wire::GetElementResponse>(std::move(response))};
}

absl::Status ReceivedElement::Open(Tensors& element) && {
  element = std::move(tensors);
  if (response == nullptr) return error;
  if (response->has_compressed()) {
    FL_RETURN_IF_ERROR(Decompress(response->compressed(), element));
  } else if (response->has_uncompressed()) {
    for (wire::Tensor& message : *response->mutable_uncompressed()->mutable_components())
      element.push_back(FromMessage(message));
  } else {
    return Malformed("has no content");
  }
  for (const Tensor& tensor : element) FL_RETURN_IF_ERROR(CheckShape(tensor));
  return absl::OkStatus();
}

absl::Status CheckShape(const Tensor& tensor) {
  bool sound = tensor.shape.size() <= kMaxRank;
  // Of the dimensions above 0, since frameworks multiply those even for an empty tensor.
  int64_t product = 1;
  bool empty = false;
  for (const int64_t size : tensor.shape) {
    empty = empty || size == 0;
    sound = sound && size >= 0 &&
            !__builtin_mul_overflow(product, std::max<int64_t>(size, 1), &product);
  }
  if (sound && (empty || std::cmp_less_equal(product, tensor.data.size()))) return absl::OkStatus();
  return Malformed(absl::StrCat("has ", tensor.data.size(), " bytes for the shape [",
                                absl::StrJoin(tensor.shape, ", "), "]"));
}

absl::Cord NewAlignedCord(size_t size, char*& bytes) {
  // Aligned by hand, since glibc seldom reuses what its aligned allocation has freed.
  auto memory = std::make_unique_for_overwrite<char[]>(size + kTensorAlignment);
  bytes = memory.get() + (-reinterpret_cast<uintptr_t>(memory.get()) % kTensorAlignment);
  return absl::MakeCordFromExternal({bytes, size}, [memory = std::move(memory)] {});
}

void OfferBlock(Tensor& tensor) {
  // A cord keeps short bytes inside itself, where they would move with it.
  if (tensor.data.size() < kTensorAlignment) return;
  const std::optional<std::string_view> flat = tensor.data.TryFlat();
  if (flat.has_value() && reinterpret_cast<uintptr_t>(flat->data()) % kTensorAlignment == 0)
    tensor.block = const_cast<char*>(flat->data());
}

}  // namespace feedline
