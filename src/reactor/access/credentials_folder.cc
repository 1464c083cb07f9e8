#include "reactor/access/credentials_folder.h"

#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "reactor/text_file.h"

namespace feedline {
namespace {

namespace fs = std::filesystem;

constexpr const char* kCertificateFile = "cert.pem";
constexpr const char* kKeyFile = "key.pem";
constexpr const char* kTokenFile = "token";
constexpr const char* kViewerTokenFile = "viewer-token";
// One name for every server, so that the certificate fits at any address.
constexpr const char* kCertifiedName = "feedline";
constexpr int kValidDays = 3650;

using Secret = std::array<unsigned char, 32>;

std::string Hex(const Secret& bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

// Empty if `write` fails.
template <typename Write>
std::string PemText(const Write& write) {
  const std::unique_ptr<BIO, decltype(&BIO_free)> memory(BIO_new(BIO_s_mem()), BIO_free);
  if (memory == nullptr || write(memory.get()) != 1) return "";
  std::string text(BIO_ctrl_pending(memory.get()), '\0');
  BIO_read(memory.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

bool SelfSign(X509* certificate, EVP_PKEY* key) {
  uint64_t serial = 0;
  X509_NAME* name = X509_get_subject_name(certificate);
  const std::string hosts = absl::StrCat("DNS:", kCertifiedName, ",DNS:localhost,IP:127.0.0.1");
  const std::unique_ptr<X509_EXTENSION, decltype(&X509_EXTENSION_free)> alternatives(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, hosts.c_str()),
      X509_EXTENSION_free);
  return RAND_bytes(reinterpret_cast<unsigned char*>(&serial), sizeof(serial)) == 1 &&
         ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial) == 1 &&
         X509_set_version(certificate, X509_VERSION_3) == 1 &&
         // Since yesterday, for machines whose clocks are behind.
         X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, nullptr) != nullptr &&
         X509_time_adj_ex(X509_getm_notAfter(certificate), kValidDays, 0, nullptr) != nullptr &&
         X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC,
                                    reinterpret_cast<const unsigned char*>(kCertifiedName), -1, -1,
                                    0) == 1 &&
         X509_set_issuer_name(certificate, name) == 1 && alternatives != nullptr &&
         X509_add_ext(certificate, alternatives.get(), -1) == 1 &&
         X509_set_pubkey(certificate, key) == 1 && X509_sign(certificate, key, EVP_sha256()) > 0;
}

// Contents by file name.
absl::StatusOr<std::map<std::string, std::string>> GenerateCredentials() {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(X509_new(), X509_free);
  Secret token{};
  std::map<std::string, std::string> files;
  if (key != nullptr && certificate != nullptr && SelfSign(certificate.get(), key.get()) &&
      RAND_bytes(token.data(), token.size()) == 1) {
    files[kCertificateFile] =
        PemText([&](BIO* out) { return PEM_write_bio_X509(out, certificate.get()); });
    files[kKeyFile] = PemText([&](BIO* out) {
      return PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr);
    });
    files[kTokenFile] = Hex(token) + "\n";
    files[kViewerTokenFile] = ViewerToken(Hex(token)) + "\n";
  }
  if (!files[kCertificateFile].empty() && !files[kKeyFile].empty()) return files;
  return absl::InternalError(absl::StrCat("OpenSSL cannot make a certificate: error ",
                                          ERR_get_error(), ". Check its configuration."));
}

bool HoldsCredentials(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / kCertificateFile, ignored) && fs::exists(folder / kTokenFile, ignored);
}

// The folder appears whole, so that of several commands that make it at once, one wins.
std::error_code PlaceFolder(const fs::path& folder,
                            const std::map<std::string, std::string>& files) {
  std::error_code error;
  fs::create_directories(folder.parent_path(), error);
  if (error) return error;
  std::string draft = folder.string() + ".XXXXXX";
  if (mkdtemp(draft.data()) == nullptr) return {errno, std::generic_category()};
  const auto write = [&draft](const auto& file) {
    return WriteNewFile(fs::path(draft) / file.first, file.second, 0600, /*sync=*/true);
  };
  if (!std::ranges::all_of(files, write) || rename(draft.c_str(), folder.c_str()) != 0) {
    error.assign(errno, std::generic_category());
    std::error_code ignored;
    fs::remove_all(draft, ignored);
  }
  return error;
}

}  // namespace

absl::StatusOr<bool> MakeCredentialsFolder(const std::string& folder) {
  if (HoldsCredentials(folder)) return false;
  FL_ASSIGN_OR_RETURN(const auto files, GenerateCredentials());
  std::error_code error;
  fs::path path = fs::weakly_canonical(fs::absolute(folder, error), error);
  if (!path.has_filename()) path = path.parent_path();
  if (!error) error = PlaceFolder(path, files);
  if (!error || HoldsCredentials(folder)) return !error;
  return absl::FailedPreconditionError(
      absl::StrCat("Cannot make credentials in '", folder, "': ", error.message(),
                   ". Name a new folder, in a place that you can write to."));
}

absl::StatusOr<Security> WithCredentialsFolder(Security security, bool for_server) {
  const char* variable = std::getenv(kCredentialsVariable);
  const fs::path folder = absl::StripAsciiWhitespace(variable == nullptr ? "" : variable);
  const bool has_tls =
      !security.tls_cert.empty() || !security.tls_key.empty() || !security.tls_ca.empty();
  if (folder.empty() || (has_tls && !security.token_file.empty())) return security;
  std::error_code ignored;
  const bool has_key = fs::exists(folder / kKeyFile, ignored);
  if (!HoldsCredentials(folder) || (for_server && !has_tls && !has_key)) {
    return absl::InvalidArgumentError(absl::StrCat(
        kCredentialsVariable, " is '", folder.string(), "', but this user finds no ",
        HoldsCredentials(folder) ? "key.pem there, which a server needs" : "credentials there",
        ". Copy the cluster's folder to it, or make one with 'feedline credentials FOLDER'."));
  }
  if (security.token_file.empty()) security.token_file = folder / kTokenFile;
  if (has_tls) return security;
  security.tls_ca = folder / kCertificateFile;
  if (security.tls_server_name.empty()) security.tls_server_name = kCertifiedName;
  if (has_key) {
    security.tls_cert = security.tls_ca;
    security.tls_key = folder / kKeyFile;
  }
  return security;
}

std::string ViewerToken(std::string_view token) {
  constexpr std::string_view kPurpose = "feedline viewer";
  Secret digest{};
  const bool made = HMAC(EVP_sha256(), token.data(), static_cast<int>(token.size()),
                         reinterpret_cast<const unsigned char*>(kPurpose.data()), kPurpose.size(),
                         digest.data(), nullptr) != nullptr;
  return made ? Hex(digest) : std::string(token);
}

}  // namespace feedline
