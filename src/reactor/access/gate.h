#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "feedline/mutex.h"
#include "reactor/access/credentials.h"
#include "reactor/net/address.h"
#include "reactor/net/socket_table.h"

namespace feedline {

// Decides whom one server admits, on all of its ports. docs/security.md states the rules.
// Thread-safe.
class Gate {
 public:
  // The decision on one connection. Calls on an admitted connection may still need the token.
  enum class Verdict : uint8_t { kAdmitted, kOtherUser, kOtherMachine, kTryAgain };

  // If `inherits` is set and the credentials have no allow_from, the gate waits for a list from
  // Inherit. Until then, it tells every caller except the server's own user to try again.
  explicit Gate(Credentials credentials, bool inherits = false);

  const Credentials& credentials() const { return credentials_; }

  // Gives the gate its list of networks to admit, if it was made to wait for one.
  void Inherit(std::vector<Subnet> subnets);

  // Returns an error if other machines could reach `ip`, and either nothing says which of them to
  // admit, or they would send the token without TLS. It is no error if the list has yet to be
  // inherited.
  absl::Status CheckListening(const std::string& ip) const;

  // Calls that ask for another cluster are refused from now on. Before the server listens.
  void NameCluster(std::string id) { cluster_id_ = std::move(id); }
  const std::string& cluster_id() const { return cluster_id_; }

  // The connection must be open. Without `server`, every connection from `caller` must pass.
  Verdict Judge(const Endpoint& caller, const std::optional<Endpoint>& server);

  // Decides on a call that a host's gRPC server has accepted. It remembers the decision for each
  // connection.
  Verdict Judge(grpc::CallbackServerContext& context);

  // What to tell the caller. OK for kAdmitted.
  absl::Status Explain(Verdict verdict) const;

  // Gives the value of one of a call's headers, or nothing.
  using FindHeader = absl::FunctionRef<std::string_view(const char* key)>;

  // Decides on a call from its connection's verdict and its headers.
  absl::Status Admit(Verdict verdict, FindHeader find) const;

  // Whether a call's headers matter. If they do not, no call on an admitted connection can be
  // refused.
  bool reads_metadata() const { return credentials_.has_token() || !cluster_id_.empty(); }

  // Whether a request that came to `server` may name `host` in its Host header. A web site could
  // otherwise point its own name at loopback, and read the answers through the owner's browser.
  bool AnswersTo(std::string_view host, const Ip& server) const;

 private:
  // gRPC has one of these for each connection. Holding it keeps another from taking its address.
  using ConnectionKey = std::shared_ptr<const void>;
  // How many connections each of the two generations of the cache holds. A connection that has been
  // forgotten is judged again.
  static constexpr size_t kRememberedConnections = 16'384;

  Verdict JudgeAddresses(const std::vector<Ip>& addresses, Verdict refusal) const;
  bool IsOpenToAll() const;

  const Credentials credentials_;
  const bool inherits_;
  const LocalAddresses local_addresses_;
  SocketTable sockets_;
  std::string cluster_id_;

  mutable Mutex mutex_;
  // Empty until it is inherited.
  std::optional<std::vector<Subnet>> allowed_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<ConnectionKey, Verdict> recent_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<ConnectionKey, Verdict> older_ ABSL_GUARDED_BY(mutex_);
};

// Whether a call failed because its address names one cluster, and another answers there.
bool IsOtherCluster(const absl::Status& failure);

}  // namespace feedline
