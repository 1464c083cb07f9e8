#include "cluster/cluster_files.h"

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>

#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cluster/cluster_limits.h"
#include "reactor/macros.h"
#include "reactor/text_file.h"

namespace feedline {
namespace {

absl::StatusOr<std::string> ReadShortLine(const std::string& path) {
  std::error_code ignored;
  // Reading a pipe would block, and writing would replace a device.
  if (const auto kind = std::filesystem::status(path, ignored);
      std::filesystem::exists(kind) && !std::filesystem::is_regular_file(kind)) {
    return absl::InvalidArgumentError("It is not a regular file. Check the path.");
  }
  FL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, 4 * limits::kClusterNameBytes));
  const std::string_view line = absl::StripAsciiWhitespace(text);
  if (line.empty()) return absl::UnavailableError("It is empty.");
  return std::string(line);
}

absl::StatusOr<HostPort> ReadAddress(const std::string& path) {
  FL_ASSIGN_OR_RETURN(const std::string line, ReadShortLine(path));
  return ParseTaskAddress({std::string(kDispatcherJob)}, line);
}

std::string IdPath(const std::string& path) { return path + ".id"; }

// Whoever can write the file chooses the dispatcher, so only its owner can, whatever the umask.
std::error_code ReplaceFile(const std::string& path, const std::string& line) {
  // Random, since machines that share the folder may share a process id too.
  const std::string draft = absl::StrCat(path, ".", absl::Uniform<uint32_t>(absl::BitGen()));
  if (WriteNewFile(draft, line + "\n", 0644) && rename(draft.c_str(), path.c_str()) == 0) return {};
  const std::error_code error(errno, std::generic_category());
  if (error != std::errc::file_exists) unlink(draft.c_str());
  return error;
}

}  // namespace

absl::StatusOr<TfConfig> ReadClusterFile(const std::string& path) {
  FL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path, limits::kClusterFileBytes));
  return ParseTfConfig(text);
}

absl::StatusOr<HostPort> ReadAddressFile(const std::string& path) {
  absl::StatusOr<HostPort> address = ReadAddress(path);
  if (address.ok()) {
    address->cluster = ReadClusterId(path);
    return address;
  }
  return absl::Status(address.status().code(),
                      absl::StrCat("The file '", path, "' has no dispatcher's address. ",
                                   address.status().message()));
}

std::string ReadClusterId(const std::string& path) {
  const std::string id = ReadShortLine(IdPath(path)).value_or("");
  return IsClusterId(id) ? absl::AsciiStrToLower(id) : "";
}

absl::Status WriteAddressFile(const std::string& path, const HostPort& address) {
  if (absl::IsInvalidArgument(ReadAddress(path).status())) {
    return absl::FailedPreconditionError(
        absl::StrCat("address_file is '", path,
                     "', which holds something other than an address. Remove it, or choose another "
                     "path."));
  }
  if (!absl::IsUnavailable(ReadShortLine(IdPath(path)).status()) && ReadClusterId(path).empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("'", IdPath(path),
                     "' holds something other than a cluster's id. Remove it, or choose another "
                     "address_file."));
  }
  std::error_code error;
  std::filesystem::create_directories(std::filesystem::absolute(path, error).parent_path(), error);
  // First, so that whoever sees the new address sees its id.
  if (!error && !address.cluster.empty()) error = ReplaceFile(IdPath(path), address.cluster);
  if (!error) error = ReplaceFile(path, HostPort{address.host, address.port}.ToString());
  if (!error) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("Cannot write address_file '", path,
                                                    "': ", error.message(),
                                                    ". Choose a folder that is writable."));
}

void WithdrawAddressFile(const std::string& path, const HostPort& address) {
  const absl::StatusOr<HostPort> written = ReadAddress(path);
  std::error_code ignored;
  if (written.ok() && written->host == address.host && written->port == address.port)
    std::filesystem::remove(path, ignored);
}

}  // namespace feedline
