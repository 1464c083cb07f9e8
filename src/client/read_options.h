#pragma once

#include "absl/status/statusor.h"
#include "feedline/client.h"
#include "feedline/stored/reader_state.pb.h"

namespace feedline {

// Checks the options, and fills in what they imply. Returns the state that they resume, if any.
absl::StatusOr<stored::ReaderState> SettleOptions(ReadOptions& options);

// Whether a reader with such settled options could have an exact state.
absl::Status CheckCanSave(const ReadOptions& options);

}  // namespace feedline
