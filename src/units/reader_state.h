#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "feedline/stored/reader_state.pb.h"

// Turns a reader's state into the bytes that a trainer keeps, and back.
namespace feedline {

inline constexpr int64_t kReaderStateVersion = 1;

// Equal states give equal bytes.
std::string SealState(stored::ReaderState state);
// Checks the bytes and the version, but not whether the state's parts fit together.
absl::StatusOr<stored::ReaderState> UnsealState(std::string_view bytes);
// For bytes that UnsealState accepts.
uint32_t ChecksumOfState(std::string_view bytes);

}  // namespace feedline
