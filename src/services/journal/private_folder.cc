#include "services/journal/private_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace feedline {
namespace {

constexpr mode_t kAnyAccessByOthers = 0077;
constexpr mode_t kWritingByOthers = 0022;

bool HoldsOnly(const std::filesystem::path& folder, const std::vector<std::string>& files) {
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name != "lost+found" && std::ranges::find(files, name) == files.end()) return false;
  }
  return !error;
}

// Updates `state`, since some file systems ignore the change.
void CloseToOthers(const std::filesystem::path& path, struct stat& state) {
  if ((state.st_mode & kAnyAccessByOthers) == 0) return;
  chmod(path.c_str(), state.st_mode & ALLPERMS & ~kAnyAccessByOthers);
  stat(path.c_str(), &state);
}

}  // namespace

absl::Status MakePrivate(const std::filesystem::path& folder,
                         const std::vector<std::string>& files) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  struct stat outer{};
  if (!error && stat(folder.c_str(), &outer) != 0) error.assign(errno, std::generic_category());
  if (error) return absl::UnavailableError(error.message());

  const auto refuse = [&folder](const std::string& name, std::string_view fault) {
    return absl::FailedPreconditionError(absl::StrCat(
        name, " in work_dir '", folder.string(), "' ", fault,
        ". Make it this user's own file, or choose a folder that only this user can enter."));
  };
  const bool others_could_write = (outer.st_mode & kWritingByOthers) != 0;
  for (const std::string& name : files) {
    struct stat file{};
    if (others_could_write && lstat((folder / name).c_str(), &file) == 0 &&
        file.st_uid != geteuid() && file.st_uid != 0) {
      return refuse(name, "belongs to another user, who may have put it there");
    }
  }
  if (outer.st_uid == geteuid() && (outer.st_mode & S_ISVTX) == 0 && HoldsOnly(folder, files))
    CloseToOthers(folder, outer);
  for (const std::string& name : files) {
    struct stat file{};
    if (stat((folder / name).c_str(), &file) != 0) continue;
    CloseToOthers(folder / name, file);
    if ((file.st_mode & kAnyAccessByOthers) != 0 && (outer.st_mode & kAnyAccessByOthers) != 0)
      return refuse(name, "is open to other users, and this user cannot change that");
  }
  return absl::OkStatus();
}

}  // namespace feedline
