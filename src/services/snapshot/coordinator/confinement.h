#pragma once

#include <string>

#include "absl/status/status.h"

// The rules of snapshot_root. An empty root allows everything. These block, since they follow
// links.
namespace feedline::snapshot {

// Refuses a path that is not below `root`.
absl::Status CheckConfined(const std::string& path, const std::string& root);

// For a folder that is to be resumed, since writes would follow a link in it. No snapshot has one.
absl::Status CheckHoldsNoLink(const std::string& path, const std::string& root);

}  // namespace feedline::snapshot
