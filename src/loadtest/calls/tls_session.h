#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "reactor/access/credentials.h"

struct ssl_st;  // NOLINT(readability-identifier-naming): OpenSSL's.

namespace feedline {

// What all of a client's TLS sessions share. Thread-safe.
using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Null if `credentials` use no TLS.
absl::StatusOr<TlsContext> NewTlsContext(const Credentials& credentials);

// The client's side of TLS on one HTTP/2 connection. Its owner moves the bytes.
class TlsSession {
 public:
  // The server's certificate must be for `server_name`, which may be an IP address.
  TlsSession(const TlsContext& context, const std::string& server_name);

  // Returns the bytes to send next, which include the handshake's. `plain` is held back until the
  // server has been verified, so call it again after each Open.
  std::string Seal(std::string_view plain);

  // Takes bytes from the server. A certificate that cannot be trusted is UNAUTHENTICATED, and any
  // other fault UNAVAILABLE.
  absl::Status Open(std::string_view sealed, absl::FunctionRef<void(std::string_view)> on_plain);

 private:
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::string held_back_;
};

}  // namespace feedline
