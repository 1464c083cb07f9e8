#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "absl/strings/ascii.h"

namespace feedline {

// Gives "ShuffleDataset" for "ShuffleDatasetV3".
inline std::string_view UnversionedOp(std::string_view op) {
  if (op.size() > 2 && op[op.size() - 2] == 'V' && absl::ascii_isdigit(op.back()))
    op.remove_suffix(2);
  return op;
}

// Whether `op` is some version of one of `names`.
inline bool IsOneOf(std::string_view op, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, UnversionedOp(op)) != names.end();
}

}  // namespace feedline
