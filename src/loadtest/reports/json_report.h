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

// Reads a load test's JSON result back, without its verdict. An error does not name the file, so
// the caller should.
absl::StatusOr<LoadResult> ParseJsonResult(std::string_view text);

}  // namespace feedline
