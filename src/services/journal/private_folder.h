#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"

// Keeps a work_dir from other users: it holds graphs, with their data, and workers run what it
// holds.
namespace feedline {

// Creates `folder` if need be, and closes those of `files` that it has to everyone else. It closes
// the folder too, unless that has other uses, as /tmp or a home folder does. UNAVAILABLE if the
// folder cannot be made; other errors name work_dir and the way out.
absl::Status MakePrivate(const std::filesystem::path& folder,
                         const std::vector<std::string>& files);

}  // namespace feedline
