#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <string>
#include <system_error>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace feedline {

// Returns a file's text without its byte-order mark. The error is UNAVAILABLE if the file cannot be
// read, and INVALID_ARGUMENT if it is too long. The caller adds the path to the message.
inline absl::StatusOr<std::string> ReadTextFile(const std::string& path, size_t max_bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> block{}; file && text.size() <= max_bytes;) {
    file.read(block.data(), block.size());
    text.append(block.data(), file.gcount());
  }
  if (text.size() > max_bytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("It has over ", max_bytes, " bytes. Check the path."));
  }
  if (!file.eof()) {
    return absl::UnavailableError(
        absl::StrCat("It cannot be read: ", std::generic_category().message(errno), "."));
  }
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

// Creates a file that must not exist yet. Returns false, with errno set, if that fails.
inline bool WriteNewFile(const std::string& path, std::string_view text, mode_t mode,
                         bool sync = false) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (fd < 0) return false;
  const bool written =
      write(fd, text.data(), text.size()) == std::ssize(text) && (!sync || fsync(fd) == 0);
  return close(fd) == 0 && written;
}

}  // namespace feedline
