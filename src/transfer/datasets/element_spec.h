#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "feedline/wire/structure.pb.h"

// What a dataset's element_spec, a serialized StructuredValue, says about its elements.
namespace feedline {

// The most dicts that may be nested, one inside the next.
inline constexpr int kMaxSpecDepth = 200;

// INVALID_ARGUMENT if it is malformed, or nested too deeply.
absl::StatusOr<wire::StructuredValue> ParseElementSpec(std::string_view element_spec);

// All false for a spec that is empty or does not parse.
struct ElementTraits {
  // Every component is a tensor of numbers or strings.
  bool only_dense = false;
  // A component is a dataset, an iterator or a resource, and so means nothing to another process.
  bool holds_handles = false;
  // A component is a row of a ragged tensor, with no ragged dimension left. TensorFlow's reader
  // fails on such an element if it is compressed.
  bool holds_ragged_rows = false;
  // TensorFlow's own parser refuses the spec.
  bool too_deep_for_tensorflow = false;
};

ElementTraits TraitsOfElements(std::string_view element_spec);

}  // namespace feedline
