#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace feedline {

// INVALID_ARGUMENT unless an application may send this entry. gRPC would abort the process.
absl::Status CheckMetadata(std::string_view key, std::string_view value);

}  // namespace feedline
