#include "transfer/datasets/element_spec.h"

#include <google/protobuf/io/coded_stream.h>

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "feedline/wire/tensor.pb.h"

namespace feedline {
namespace {

// From TensorFlow's TypeSpecProto.TypeSpecClass.
constexpr int kRaggedSpec = 3;
constexpr int kDatasetSpec = 5;
constexpr int kIteratorSpec = 6;
constexpr int kVariableSpec = 9;

void NoteTraits(const wire::StructuredValue& spec, ElementTraits& traits) {
  if (spec.has_tensor_spec_value()) {
    const int dtype = spec.tensor_spec_value().dtype();
    if (dtype == wire::DT_VARIANT || dtype == wire::DT_RESOURCE) traits.only_dense = false;
    if (dtype == wire::DT_RESOURCE) traits.holds_handles = true;
  } else if (spec.has_type_spec_value()) {
    const int kind = spec.type_spec_value().type_spec_class();
    const wire::StructuredValue& state = spec.type_spec_value().type_state();
    traits.only_dense = false;
    if (kind == kDatasetSpec || kind == kIteratorSpec || kind == kVariableSpec)
      traits.holds_handles = true;
    // Its state is a shape, a type, the ragged rank and the type of the splits.
    if (kind == kRaggedSpec && state.tuple_value().values_size() > 2 &&
        state.tuple_value().values(2).int64_value() <= 0)
      traits.holds_ragged_rows = true;
    NoteTraits(state, traits);
  }
  for (const auto& part : spec.list_value().values()) NoteTraits(part, traits);
  for (const auto& part : spec.tuple_value().values()) NoteTraits(part, traits);
  for (const auto& [key, part] : spec.dict_value().fields()) NoteTraits(part, traits);
  for (const auto& pair : spec.named_tuple_value().values()) NoteTraits(pair.value(), traits);
}

}  // namespace

absl::StatusOr<wire::StructuredValue> ParseElementSpec(std::string_view element_spec) {
  wire::StructuredValue spec;
  if (element_spec.size() <= INT32_MAX) {
    google::protobuf::io::CodedInputStream input(
        reinterpret_cast<const uint8_t*>(element_spec.data()),
        static_cast<int>(element_spec.size()));
    // A dict takes three messages, and the innermost value a few of its own.
    input.SetRecursionLimit(3 * kMaxSpecDepth + 10);
    if (spec.ParseFromCodedStream(&input) && input.ConsumedEntireMessage()) return spec;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("The dataset's element_spec is not a valid StructuredValue, or is nested more "
                   "than ",
                   kMaxSpecDepth, " deep. Map the elements to a flatter structure."));
}

ElementTraits TraitsOfElements(std::string_view element_spec) {
  const absl::StatusOr<wire::StructuredValue> spec = ParseElementSpec(element_spec);
  if (element_spec.empty() || !spec.ok()) return {};
  ElementTraits traits{
      .only_dense = true,
      .too_deep_for_tensorflow = !wire::StructuredValue().ParseFromString(element_spec)};
  NoteTraits(*spec, traits);
  return traits;
}

}  // namespace feedline
