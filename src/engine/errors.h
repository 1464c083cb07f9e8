#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace feedline {

// Returns `status` with `context` and a colon before its message. The context goes first, since a
// long message is cut short on its way to a trainer.
inline absl::Status Explained(const absl::Status& status, std::string_view context) {
  if (status.ok()) return status;
  absl::Status explained(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view type, const absl::Cord& value) { explained.SetPayload(type, value); });
  return explained;
}

}  // namespace feedline
