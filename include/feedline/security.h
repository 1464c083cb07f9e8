#pragma once

#include <string>
#include <vector>

namespace feedline {

// How a server or a client proves who it is, and what it asks of its peers. One value suits a whole
// cluster. Every field is optional, and files are read once. docs/security.md has the details.
//
// If FEEDLINE_CREDENTIALS names a folder that `feedline credentials` made, that supplies TLS and
// the token where they are not set here. A server with none of this admits only its own user and
// root, on its own machine.
struct Security {
  // A PEM certificate chain and its key. A server that has them speaks only TLS. A client shows
  // them to servers that ask.
  std::string tls_cert;
  std::string tls_key;
  // PEM certificates of the authorities that peers must be signed by. With this or tls_cert,
  // outgoing connections use TLS; without this they trust the system's authorities.
  std::string tls_ca;
  // The name to expect in servers' certificates, in place of the host that is dialled.
  std::string tls_server_name;
  // Makes a server refuse peers that have no certificate signed by tls_ca.
  bool mutual_tls = false;
  // Holds a secret that is sent with every call, and that a server requires of every call.
  std::string token_file;
  // The other machines that a server admits: networks such as "10.0.0.0/8", addresses, or names.
  // "127.0.0.1" admits every user of its own. A worker that has none takes its dispatcher's.
  std::vector<std::string> allow_from;
  // Lets the token go to and come from other machines without TLS, where others can read it.
  bool plaintext_token = false;

  bool operator==(const Security&) const = default;
};

}  // namespace feedline
