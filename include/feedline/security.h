#pragma once

#include <string>
#include <vector>

namespace feedline {

// How a server or a client proves who it is, and what it requires of its peers. The same value
// works for a whole cluster. Every field is optional, and files are read once. docs/security.md has
// the details.
//
// If TLS or the token is not set here, it comes from the folder that FEEDLINE_CREDENTIALS names. A
// server that has none of these settings admits only its own user and root, on its own machine.
struct Security {
  // A PEM certificate chain and its key. A server that has them speaks only TLS. A client shows
  // them to servers that ask.
  std::string tls_cert;
  std::string tls_key;
  // A PEM file of the authorities that must have signed peers' certificates. If it is unset, the
  // system's authorities are trusted. Outgoing connections use TLS if this or tls_cert is set.
  std::string tls_ca;
  // The name to expect in servers' certificates, in place of the host that is dialled.
  std::string tls_server_name;
  // Makes a server refuse peers that have no certificate signed by tls_ca.
  bool mutual_tls = false;
  // A file with a secret. A client sends it with every call, and a server requires it of every
  // call.
  std::string token_file;
  // The other machines that a server admits, as networks such as "10.0.0.0/8", addresses or names.
  // "127.0.0.1" admits every user of the server's own machine. A worker that has no list takes its
  // dispatcher's.
  std::vector<std::string> allow_from;
  // Lets the token travel between machines without TLS, where others could read it.
  bool plaintext_token = false;

  bool operator==(const Security&) const = default;
};

}  // namespace feedline
