#include "reactor/rpc/metadata.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace feedline {
namespace {

constexpr std::array<std::string_view, 5> kKeysOfHttp = {"connection", "content-length",
                                                         "content-type", "host", "te"};

bool IsKeyCharacter(char c) {
  return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '-' || c == '_' || c == '.';
}

}  // namespace

absl::Status CheckMetadata(std::string_view key, std::string_view value) {
  const auto refuse = [key](std::string_view fault) {
    return absl::InvalidArgumentError(
        absl::StrCat("The metadata key '", absl::CHexEscape(key), "' ", fault, "."));
  };
  if (key.empty() || !std::ranges::all_of(key, IsKeyCharacter))
    return refuse("is malformed. Use lower-case letters, digits and \"-_.\"");
  if (key.starts_with("grpc-") || std::ranges::count(kKeysOfHttp, key) > 0)
    return refuse("belongs to the protocol. Choose another");
  if (!key.ends_with("-bin") && !std::ranges::all_of(value, absl::ascii_isprint))
    return refuse("has a value that is not printable ASCII. End the key with \"-bin\"");
  return absl::OkStatus();
}

}  // namespace feedline
