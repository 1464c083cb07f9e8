#pragma once

#include <cstdint>
#include <cstdlib>
#include <ranges>
#include <string>
#include <utility>

#include "absl/log/absl_check.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace feedline::simulation {

// The seeds to run: 1 to 400, or those that FEEDLINE_SEEDS=FIRST-LAST names.
inline auto Seeds() {
  const char* chosen = std::getenv("FEEDLINE_SEEDS");
  const std::pair<std::string, std::string> range =
      absl::StrSplit(chosen == nullptr ? "1-400" : chosen, '-');
  uint64_t first = 0;
  uint64_t last = 0;
  ABSL_CHECK(absl::SimpleAtoi(range.first, &first) && absl::SimpleAtoi(range.second, &last) &&
             first <= last)
      << "Write FEEDLINE_SEEDS as FIRST-LAST.";
  return std::views::iota(first, last + 1);
}

}  // namespace feedline::simulation
