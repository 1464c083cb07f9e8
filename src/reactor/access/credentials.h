#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "feedline/security.h"
#include "reactor/access/route.h"
#include "reactor/net/subnet.h"

struct ssl_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's.

namespace grpc {
class CallbackServerContext;
class ServerCredentials;
}  // namespace grpc

namespace feedline {

// The contents of a Security's files, read and checked. The default is plaintext with no token.
// Immutable.
class Credentials {
 public:
  enum class Role : uint8_t { kClient, kServer };

  // Takes what `given` leaves unset from FEEDLINE_CREDENTIALS. Errors name the field, its value
  // and the way out.
  static absl::StatusOr<Credentials> Load(const Security& given, Role role);

  // Neither TLS nor a token, whatever FEEDLINE_CREDENTIALS says.
  static Credentials Plaintext(std::vector<Subnet> allow_from);

  // A channel with a connection of its own, which it opens on first use and reopens when it breaks.
  // `address` is as from HostPort::ToString.
  Channel Connect(const std::string& address) const;

  // For a client that does without gRPC, these three give what Connect would use: the value of a
  // call's `authorization`, or nothing; the name to expect in the server's certificate; and an
  // OpenSSL client that verifies the server's chain, which needs uses_tls.
  std::string AuthorizationFor(const std::string& host) const;
  std::string TlsNameFor(const std::string& host) const;
  [[nodiscard]] bool ConfigureClientTls(ssl_ctx_st* context) const;

  std::shared_ptr<grpc::ServerCredentials> ForServer() const;

  // UNAUTHENTICATED unless a call's `authorization` has the token, or none is required.
  absl::Status Admit(std::string_view authorization) const;

  // Checks a call on a server that was not made with ForServer. Returns UNAUTHENTICATED if the call
  // lacks the TLS, or the peer's certificate, that such a server would have required.
  absl::Status AdmitConnection(const grpc::CallbackServerContext& context) const;

  // Like Admit, for the value of an HTTP Authorization header. A browser can send only a user and a
  // password, so the token may also come as the password, with any user. The viewer's token is
  // accepted too.
  bool AdmitsHttp(std::string_view authorization) const;

  // Sets up an OpenSSL server to ask of its peers what ForServer's does. Needs uses_tls.
  [[nodiscard]] bool ConfigureTls(ssl_ctx_st* context) const;
  bool uses_tls() const { return !certificate_.empty() || !authorities_.empty(); }
  bool has_token() const { return !authorization_.empty(); }
  // Whether a server's callers must show a token or a certificate.
  bool asks_for_proof() const { return has_token() || mutual_; }
  // Whether the token must not leave this machine, because there is neither TLS nor
  // plaintext_token.
  bool keeps_token_on_this_machine() const {
    return has_token() && !uses_tls() && !plaintext_token_;
  }
  const std::vector<Subnet>& allow_from() const { return allow_from_; }

  // What else may be wrong when a server cannot be reached, as a clause.
  std::string MismatchHint() const;

 private:
  std::string certificate_;
  std::string key_;
  std::string authorities_;
  std::string server_name_;
  bool mutual_ = false;
  std::string authorization_;
  std::string viewer_authorization_;
  bool plaintext_token_ = false;
  std::vector<Subnet> allow_from_;
};

// Whether a connection failed because the two ends disagree about TLS, so that retrying will not
// help.
bool IsTlsMismatch(const absl::Status& status);

}  // namespace feedline
