#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "loadtest/peers/dispatcher_load.h"
#include "loadtest/results/verdict.h"

// Results as JSON. docs/load-testing.md describes the fields.
namespace feedline {

std::string FormatJson(const LoadResult& result, const LoadVerdict& verdict);
std::string FormatJson(const DispatcherReport& report);

// Reads the first of those back, but for the verdict. The error leaves the file's name to the
// caller.
absl::StatusOr<LoadResult> ParseJsonResult(std::string_view text);

}  // namespace feedline
