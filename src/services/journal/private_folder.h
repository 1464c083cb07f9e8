#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"

// Keeps other users out of a work_dir. It holds graphs and their data, and workers run whatever
// graphs it holds.
namespace feedline {

// Creates `folder` if need be, and makes those of `files` that it holds private to this user. It
// makes the folder private too, unless the folder has other uses, as /tmp or a home folder does.
// Returns UNAVAILABLE if the folder cannot be made. Other errors name work_dir, and give a remedy.
absl::Status MakePrivate(const std::filesystem::path& folder,
                         const std::vector<std::string>& files);

}  // namespace feedline
