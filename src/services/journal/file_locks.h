#pragma once

#include <filesystem>
#include <istream>

#include "absl/status/status.h"

// Only a file lock keeps a second dispatcher from a journal, so a work_dir must have locks that all
// machines see. These errors name work_dir and the way out.
namespace feedline {

// Refuses a folder whose mount keeps each machine's locks to that machine. `folder` is a canonical
// path, and `mounts` is in the format of /proc/self/mounts.
absl::Status CheckLocksAreShared(const std::filesystem::path& folder, std::istream& mounts);

// Refuses a folder in which no file can be locked. It tries a file of its own, and removes that.
absl::Status CheckLocksWork(const std::filesystem::path& folder);

}  // namespace feedline
