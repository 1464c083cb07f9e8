#include "services/snapshot/coordinator/confinement.h"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/files.h"
#include "reactor/macros.h"

namespace feedline::snapshot {
namespace {

absl::StatusOr<std::string> Resolved(const std::string& path) {
  if (!IsLocalPath(path)) return path;
  std::error_code error;
  std::filesystem::path resolved = std::filesystem::absolute(PlainPath(path), error);
  if (!error) resolved = std::filesystem::weakly_canonical(resolved, error);
  if (error) return absl::ErrnoToStatus(error.value(), "Cannot resolve " + path);
  // What does not exist is left as it is, and that includes a link that leads nowhere yet.
  for (std::filesystem::path at = resolved; at.has_relative_path(); at = at.parent_path()) {
    if (std::filesystem::is_symlink(at, error))
      return absl::NotFoundError(absl::StrCat(at.string(), " is a link to nothing."));
  }
  return resolved.string();
}

std::vector<std::string_view> StepsOf(std::string_view path) {
  return absl::StrSplit(path, '/',
                        [](std::string_view step) { return !step.empty() && step != "."; });
}

// Writers may be at work in the folder, so a part that vanishes meanwhile is no error.
std::optional<std::string> FindLink(const std::filesystem::path& folder) {
  std::error_code error;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->is_symlink(ignored)) return entry->path().string();
    if (!entry->is_directory(ignored)) continue;
    if (std::optional<std::string> link = FindLink(entry->path()); link.has_value()) return link;
  }
  return std::nullopt;
}

}  // namespace

absl::Status CheckConfined(const std::string& path, const std::string& root) {
  if (root.empty()) return absl::OkStatus();
  const auto refuse = [&](std::string_view reason) {
    return absl::PermissionDeniedError(
        absl::StrCat("The snapshot's path, ", absl::Utf8SafeCEscape(path), ", ", reason,
                     ". Give a full path below the dispatcher's snapshot_root, ", root, "."));
  };
  if (std::ranges::count(StepsOf(path), "..") > 0) return refuse("has '..' in it");
  if (IsLocalPath(path) != IsLocalPath(root)) return refuse("is on another file system");
  if (IsLocalPath(path) && !PlainPath(path).starts_with('/')) return refuse("is relative");
  FL_ASSIGN_OR_RETURN(const std::string real_root, Resolved(root));
  // Why a path outside does not resolve is none of the caller's business.
  const std::string real_path = Resolved(path).value_or("");
  // To a scheme, the number of slashes after it tells a bucket from a folder.
  const bool same_start = IsLocalPath(root) || path.starts_with(absl::StripSuffix(root, "/"));
  const std::vector<std::string_view> outer = StepsOf(real_root);
  const std::vector<std::string_view> inner = StepsOf(real_path);
  if (same_start && inner.size() > outer.size() &&
      std::equal(outer.begin(), outer.end(), inner.begin()))
    return absl::OkStatus();
  return refuse("does not lead into the allowed folder");
}

absl::Status CheckHoldsNoLink(const std::string& path, const std::string& root) {
  if (root.empty() || !IsLocalPath(path)) return absl::OkStatus();
  const std::optional<std::string> link = FindLink(PlainPath(path));
  if (!link.has_value()) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat(absl::Utf8SafeCEscape(*link),
                   " is a link, which could lead out of the dispatcher's snapshot_root, ", root,
                   ". Replace it with what it points to."));
}

}  // namespace feedline::snapshot
