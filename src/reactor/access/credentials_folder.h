#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "feedline/security.h"

// A folder with all that a cluster needs for TLS and a token, and the variable that names it.
namespace feedline {

inline constexpr const char* kCredentialsVariable = "FEEDLINE_CREDENTIALS";

// Fills `folder`, which only its owner can then read. Returns false, and changes nothing, if it
// holds credentials already, since a running cluster may depend on them.
absl::StatusOr<bool> MakeCredentialsFolder(const std::string& folder);

// Fills in `security` from the folder that FEEDLINE_CREDENTIALS names. It takes TLS from there if
// `security` has no TLS setting, and the token if it has no token.
absl::StatusOr<Security> WithCredentialsFolder(Security security, bool for_server);

// Derives the token that opens only the HTTP port. `token` cannot be worked out from it.
std::string ViewerToken(std::string_view token);

}  // namespace feedline
