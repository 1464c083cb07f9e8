#include "reactor/access/credentials.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "reactor/access/credentials_folder.h"
#include "reactor/compat/grpc_internals.h"
#include "reactor/macros.h"
#include "reactor/net/address.h"
#include "reactor/text_file.h"

namespace feedline {
namespace {

// Several times a system's whole bundle of authorities.
constexpr size_t kMaxFileBytes = 4 << 20;
// Servers begin to refuse headers at 8 KiB.
constexpr size_t kMaxTokenBytes = 4096;

absl::Status BadFile(std::string_view field, std::string_view path, std::string_view fault) {
  return absl::InvalidArgumentError(absl::StrCat(field, " is '", path, "', but ", fault, "."));
}

// The result is empty only if the path is.
absl::StatusOr<std::string> ReadSecret(std::string_view field, const std::string& path) {
  if (path.empty()) return "";
  const absl::StatusOr<std::string> read = ReadTextFile(path, kMaxFileBytes);
  if (absl::IsInvalidArgument(read.status()))
    return BadFile(field, path, "that file is over 4 MiB. Check the path");
  if (!read.ok())
    return absl::InvalidArgumentError(
        absl::StrCat(field, " is '", path, "'. ", read.status().message(), " Check the path."));
  const std::string_view text = absl::StripAsciiWhitespace(*read);
  if (text.empty()) return BadFile(field, path, "that file is empty. Fill it, or leave this unset");
  return std::string(text);
}

absl::Status CheckPairing(const Security& security, Credentials::Role role) {
  const auto needs = [](std::string_view field, std::string_view other) {
    return absl::InvalidArgumentError(
        absl::StrCat(field, " is set, but ", other, " is not. Set both."));
  };
  const bool has_certificate = !security.tls_cert.empty();
  const bool has_authorities = !security.tls_ca.empty();
  if (has_certificate && security.tls_key.empty()) return needs("tls_cert", "tls_key");
  if (!has_certificate && !security.tls_key.empty()) return needs("tls_key", "tls_cert");
  if (security.mutual_tls && !has_authorities) return needs("mutual_tls", "tls_ca");
  if (security.mutual_tls && !has_certificate) return needs("mutual_tls", "tls_cert");
  if (!security.tls_server_name.empty() && !has_certificate && !has_authorities)
    return needs("tls_server_name", "tls_ca");
  // It would dial its peers with TLS, and yet serve plaintext.
  if (role == Credentials::Role::kServer && has_authorities && !has_certificate)
    return needs("tls_ca", "tls_cert");
  return absl::OkStatus();
}

auto OpenPem(std::string_view text) {
  return std::unique_ptr<BIO, decltype(&BIO_free)>(
      BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free);
}

auto ParseCertificates(std::string_view text) {
  std::vector<std::unique_ptr<X509, decltype(&X509_free)>> certificates;
  const auto pem = OpenPem(text);
  while (X509* next = PEM_read_bio_X509(pem.get(), nullptr, nullptr, nullptr))
    certificates.emplace_back(next, X509_free);
  return certificates;
}

// Null if there is none.
auto ParseKey(std::string_view text) {
  // Without one, OpenSSL would prompt on the terminal.
  std::string no_passphrase;
  return std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>(
      PEM_read_bio_PrivateKey(OpenPem(text).get(), nullptr, nullptr, no_passphrase.data()),
      EVP_PKEY_free);
}

// gRPC would only log these faults, and then fail to listen or to connect.
absl::Status CheckPem(std::string_view certificate, std::string_view key,
                      std::string_view authorities, const Security& paths) {
  constexpr std::string_view kNoCertificate =
      "that file holds no certificate. It needs a '-----BEGIN CERTIFICATE-----' block";
  if (!authorities.empty() && ParseCertificates(authorities).empty())
    return BadFile("tls_ca", paths.tls_ca, kNoCertificate);
  if (certificate.empty()) return absl::OkStatus();
  const auto chain = ParseCertificates(certificate);
  if (chain.empty()) return BadFile("tls_cert", paths.tls_cert, kNoCertificate);
  const auto parsed = ParseKey(key);
  if (parsed == nullptr)
    return BadFile("tls_key", paths.tls_key, "that must be a PEM private key with no passphrase");
  if (X509_check_private_key(chain[0].get(), parsed.get()) != 1)
    return BadFile("tls_key", paths.tls_key,
                   "that is not the key of tls_cert. Use a matching pair");
  return absl::OkStatus();
}

bool UseIdentity(SSL_CTX* context, std::string_view certificate, std::string_view key) {
  const auto chain = ParseCertificates(certificate);
  bool ok = SSL_CTX_use_certificate(context, chain.at(0).get()) == 1 &&
            SSL_CTX_use_PrivateKey(context, ParseKey(key).get()) == 1;
  for (size_t i = 1; i < chain.size(); ++i)
    ok = ok && SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  return ok;
}

bool TrustAuthorities(SSL_CTX* context, std::string_view authorities) {
  return std::ranges::all_of(ParseCertificates(authorities), [context](const auto& authority) {
    return X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get()) == 1;
  });
}

bool IsSameSecret(std::string_view shown, std::string_view secret) {
  return shown.size() == secret.size() &&
         CRYPTO_memcmp(shown.data(), secret.data(), secret.size()) == 0;
}

bool IsOnThisMachine(const std::string& host) {
  return IsLoopbackName(host) || IsWildcard(host) || LocalAddresses().ContainsHost(host);
}

}  // namespace

absl::StatusOr<Credentials> Credentials::Load(const Security& given, Role role) {
  FL_ASSIGN_OR_RETURN(const Security security, WithCredentialsFolder(given, role == Role::kServer));
  FL_RETURN_IF_ERROR(CheckPairing(security, role));
  Credentials loaded;
  FL_ASSIGN_OR_RETURN(loaded.certificate_, ReadSecret("tls_cert", security.tls_cert));
  FL_ASSIGN_OR_RETURN(loaded.key_, ReadSecret("tls_key", security.tls_key));
  FL_ASSIGN_OR_RETURN(loaded.authorities_, ReadSecret("tls_ca", security.tls_ca));
  const absl::Status pem =
      CheckPem(loaded.certificate_, loaded.key_, loaded.authorities_, security);
  ERR_clear_error();
  FL_RETURN_IF_ERROR(pem);
  loaded.server_name_ = security.tls_server_name;
  loaded.mutual_ = security.mutual_tls;

  FL_ASSIGN_OR_RETURN(const std::string token, ReadSecret("token_file", security.token_file));
  if (token.size() > kMaxTokenBytes || !std::ranges::all_of(token, absl::ascii_isprint)) {
    return BadFile("token_file", security.token_file,
                   "a token is one line of up to 4,096 printable ASCII characters, not binary or "
                   "UTF-16. Make one with 'feedline credentials FOLDER'");
  }
  if (!token.empty()) {
    loaded.authorization_ = absl::StrCat("Bearer ", token);
    loaded.viewer_authorization_ = absl::StrCat("Bearer ", ViewerToken(token));
  }
  loaded.plaintext_token_ = security.plaintext_token;
  if (role == Role::kServer) {
    FL_ASSIGN_OR_RETURN(loaded.allow_from_, ParseSubnets(security.allow_from));
  }
  return loaded;
}

Credentials Credentials::Plaintext(std::vector<Subnet> allow_from) {
  Credentials credentials;
  credentials.allow_from_ = std::move(allow_from);
  return credentials;
}

Channel Credentials::Connect(const std::string& address) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // By default a peer that was down for a while is not dialled again for two minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // gRPC then also closes a socket whose data has gone unacknowledged for the time-out, so a peer
  // that has moved is dialled again. Servers refuse pings that come more often than every five
  // minutes.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10 * 60 * 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20 * 1000);
  // A connection closes only for a fault, which is how a reader notices a stock worker's restart.
  arguments.SetInt(GRPC_ARG_CLIENT_IDLE_TIMEOUT_MS, INT32_MAX);
  // Retries are ours to make, and cluster traffic has no business with $http_proxy.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Each call is cheaper without this bookkeeping.
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  if (!server_name_.empty()) arguments.SetSslTargetNameOverride(server_name_);
  const std::shared_ptr<grpc::ChannelCredentials> credentials =
      uses_tls() ? grpc::SslCredentials({authorities_, key_, certificate_})
                 : grpc::InsecureChannelCredentials();
  const HostPort server = ParseServiceAddress("", address).value_or(HostPort());
  // The scheme keeps a host named "unix" or "xds" from being read as one.
  const std::string target = absl::StrCat(
      "dns:///", server.cluster.empty() ? address : address.substr(0, address.rfind('/')));
  return std::make_shared<Route>(server, AuthorizationFor(server.host), [=] {
    return grpc::CreateCustomChannel(target, credentials, arguments);
  });
}

std::string Credentials::AuthorizationFor(const std::string& host) const {
  return !keeps_token_on_this_machine() || IsOnThisMachine(host) ? authorization_ : "";
}

std::string Credentials::TlsNameFor(const std::string& host) const {
  return server_name_.empty() ? host : server_name_;
}

bool Credentials::ConfigureClientTls(SSL_CTX* context) const {
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
  // As in gRPC, an authority need not be a root.
  const bool ok =
      X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN) == 1 &&
      (certificate_.empty() || UseIdentity(context, certificate_, key_)) &&
      (authorities_.empty() ? SSL_CTX_set_default_verify_paths(context) == 1
                            : TrustAuthorities(context, authorities_));
  ERR_clear_error();
  return ok;
}

std::shared_ptr<grpc::ServerCredentials> Credentials::ForServer() const {
  if (!uses_tls()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      mutual_ ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
              : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  options.pem_root_certs = authorities_;
  options.pem_key_cert_pairs.push_back({key_, certificate_});
  return grpc::SslServerCredentials(options);
}

absl::Status Credentials::Admit(std::string_view authorization) const {
  if (!has_token() || IsSameSecret(authorization, authorization_)) return absl::OkStatus();
  if (!authorization.empty()) {
    return absl::UnauthenticatedError(
        "The call's token is not the server's. Give both the same FEEDLINE_CREDENTIALS, or "
        "token_file.");
  }
  return absl::UnauthenticatedError(absl::StrCat(
      "The server requires a token, and the call has none. Set FEEDLINE_CREDENTIALS, or token_file",
      uses_tls() ? "" : "; without TLS, another machine also needs plaintext_token",
      ". TensorFlow's own client cannot send one, but feedline.distribute can."));
}

absl::Status Credentials::AdmitConnection(const grpc::CallbackServerContext& context) const {
  if (!uses_tls()) return absl::OkStatus();
  const std::shared_ptr<const grpc::AuthContext> peer = context.auth_context();
  const auto has = [&peer](const char* property) {
    return peer != nullptr && !peer->FindPropertyValues(property).empty();
  };
  if (!has(GRPC_SSL_SESSION_REUSED_PROPERTY)) {
    return absl::UnauthenticatedError(
        "The server has a tls_cert, but the call came without TLS. Its host must listen with TLS.");
  }
  if (mutual_ && !has(GRPC_X509_PEM_CERT_PROPERTY_NAME)) {
    return absl::UnauthenticatedError(
        "The server has mutual_tls, but the caller showed no certificate. Give it a tls_cert, and "
        "have the server's host require and verify one.");
  }
  return absl::OkStatus();
}

bool Credentials::AdmitsHttp(std::string_view authorization) const {
  if (authorization_.empty()) return true;
  std::string token(authorization.substr(authorization.find(' ') + 1));
  if (std::string pair; absl::StartsWithIgnoreCase(authorization, "Basic ")) {
    token = absl::Base64Unescape(token, &pair) ? pair.substr(pair.find(':') + 1) : "";
  } else if (!absl::StartsWithIgnoreCase(authorization, "Bearer ")) {
    return false;
  }
  const std::string shown = absl::StrCat("Bearer ", token);
  return IsSameSecret(shown, authorization_) || IsSameSecret(shown, viewer_authorization_);
}

bool Credentials::ConfigureTls(SSL_CTX* context) const {
  bool ok = UseIdentity(context, certificate_, key_);
  if (mutual_) {
    ok = ok && TrustAuthorities(context, authorities_);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    // Without one, a client that tries to resume its session is refused.
    const unsigned char session_context = 1;
    ok = ok && SSL_CTX_set_session_id_context(context, &session_context, 1) == 1;
  }
  ERR_clear_error();
  return ok;
}

std::string Credentials::MismatchHint() const {
  if (!uses_tls()) return "it may require TLS, which FEEDLINE_CREDENTIALS or tls_ca turns on";
  return "it may not speak TLS, its certificate may not fit tls_ca or its name, or it may require "
         "a tls_cert that it trusts";
}

bool IsTlsMismatch(const absl::Status& status) {
  return std::ranges::any_of(grpc_internals::kTlsMismatchTexts, [&](std::string_view text) {
    return absl::StrContains(status.message(), text);
  });
}

}  // namespace feedline
