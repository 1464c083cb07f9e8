#include "services/journal/file_locks.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

namespace feedline {
namespace {

struct LocalLocking {
  std::string_view type_prefix;
  std::string_view option;
};

// SQLite's locks are POSIX's, so NFS's local_lock=flock does no harm.
constexpr LocalLocking kLocalLockings[] = {{"nfs", "nolock"},           {"nfs", "local_lock=all"},
                                           {"nfs", "local_lock=posix"}, {"lustre", "localflock"},
                                           {"cifs", "nobrl"},           {"smb3", "nobrl"}};

constexpr std::string_view kLockRemedy =
    "Choose a folder on this machine's own disk, or mount it with locks that all machines share: "
    "NFS with 'lock' and a running lock service, or Lustre with 'flock'.";

bool IsWithin(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

absl::Status CheckLocksAreShared(const std::filesystem::path& folder, std::istream& mounts) {
  // The source, the place, the type and the options. A later mount covers the earlier ones.
  std::vector<std::string> mount;
  for (std::string line; std::getline(mounts, line);) {
    std::vector<std::string> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 4) continue;
    absl::StrReplaceAll({{"\\040", " "}, {"\\011", "\t"}, {"\\012", "\n"}, {"\\134", "\\"}},
                        &fields[1]);
    // The root may be listed after what is mounted on it.
    if (IsWithin(folder, fields[1]) && (mount.empty() || fields[1] != "/" || mount[1] == "/"))
      mount = std::move(fields);
  }
  if (mount.empty()) return absl::OkStatus();
  const std::vector<std::string_view> options = absl::StrSplit(mount[3], ',');
  for (const auto& [type_prefix, option] : kLocalLockings) {
    if (!mount[2].starts_with(type_prefix) || std::ranges::count(options, option) == 0) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("work_dir '", folder.string(), "' is on ", mount[1], ", which is mounted as ",
                     mount[2], " with '", option,
                     "'. A dispatcher on another machine would not see this one's lock, and "
                     "the two would damage the journal. ",
                     kLockRemedy));
  }
  return absl::OkStatus();
}

absl::Status CheckLocksWork(const std::filesystem::path& folder) {
  std::string name = folder / "lock-test-XXXXXX";
  const int fd = mkostemp(name.data(), O_CLOEXEC);
  if (fd < 0) return absl::OkStatus();
  struct flock whole_file = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
  const int error = fcntl(fd, F_SETLK, &whole_file) == 0 ? 0 : errno;
  close(fd);
  unlink(name.c_str());
  if (error == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("The file system of work_dir '", folder.string(), "' cannot lock files (",
                   std::generic_category().message(error), "). ", kLockRemedy));
}

}  // namespace feedline
