#include "reactor/access/gate.h"

#include <grpcpp/server_context.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/log/absl_log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "reactor/compat/grpc_internals.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

constexpr std::string_view kOtherCluster = "Another cluster has taken this address";

bool IsTrustedUser(uid_t user) { return user == 0 || user == geteuid(); }

}  // namespace

Gate::Gate(Credentials credentials, bool inherits)
    : credentials_(std::move(credentials)),
      inherits_(inherits && credentials_.allow_from().empty()) {
  if (!inherits_) allowed_ = credentials_.allow_from();
}

void Gate::Inherit(std::vector<Subnet> subnets) {
  if (!inherits_) return;
  MutexLock lock(mutex_);
  allowed_ = std::move(subnets);
  recent_.clear();
  older_.clear();
}

absl::Status Gate::CheckListening(const std::string& ip) const {
  if (IsLoopback(ip)) return absl::OkStatus();
  const auto refuse = [&ip](const auto&... fault) {
    return absl::FailedPreconditionError(absl::StrCat("Other machines can reach ", ip, fault...));
  };
  if (credentials_.keeps_token_on_this_machine()) {
    return refuse(
        ", and their token would cross the network in the clear. Turn on TLS too: 'feedline "
        "credentials FOLDER' makes both. Or accept that with --plaintext_token.");
  }
  MutexLock lock(mutex_);
  if (credentials_.asks_for_proof() || !allowed_.has_value() || !allowed_->empty())
    return absl::OkStatus();
  return refuse(
      ", and whoever is admitted can read and write this user's files, so say whom to admit. ",
      inherits_ ? "The dispatcher has no list to pass on. " : "",
      "Either name their networks, as in --allow_from=10.0.0.0/24, or require TLS and a token: run "
      "'feedline credentials FOLDER', and set FEEDLINE_CREDENTIALS to that folder everywhere.");
}

// If callers must show a token or a certificate, and there is no allow_from, their user and address
// do not matter.
bool Gate::IsOpenToAll() const {
  MutexLock lock(mutex_);
  return credentials_.asks_for_proof() && (!allowed_.has_value() || allowed_->empty());
}

Gate::Verdict Gate::Judge(const Endpoint& caller, const std::optional<Endpoint>& server) {
  if (IsOpenToAll()) return Verdict::kAdmitted;
  const bool has_own_address = caller.ip.is_loopback() || (server && caller.ip == server->ip) ||
                               local_addresses_.ContainsHost(caller.ip.ToString());
  SocketTable::Owners owners = sockets_.Ask(caller, server);
  if (owners.empty() && !has_own_address) {
    const Verdict verdict = JudgeAddresses({caller.ip}, Verdict::kOtherMachine);
    ABSL_LOG_IF_EVERY_N_SEC(WARNING, verdict == Verdict::kOtherMachine, 10)
        << "Refusing a caller at " << caller.ip.ToString() << ", which is not in allow_from";
    return verdict;
  }
  if (credentials_.asks_for_proof()) return Verdict::kAdmitted;

  // Whichever address a caller on this machine dials, it counts as coming from loopback.
  std::vector<Ip> loopback = {Ip::Parse("127.0.0.1").value_or(Ip()), Ip{1}};
  if (caller.ip.is_loopback()) loopback.push_back(caller.ip);
  const Verdict as_anyone = JudgeAddresses(loopback, Verdict::kOtherUser);
  if (as_anyone == Verdict::kAdmitted) return as_anyone;
  if (owners.empty()) owners = SocketTable::Scan(caller, server);
  const auto trusted = std::ranges::count_if(owners, IsTrustedUser);
  if (trusted > 0) return trusted == std::ssize(owners) ? Verdict::kAdmitted : Verdict::kTryAgain;
  if (owners.empty()) return Verdict::kTryAgain;
  ABSL_LOG_IF_EVERY_N_SEC(WARNING, as_anyone == Verdict::kOtherUser, 10)
      << "Refusing user " << owners.front() << " of this machine, who does not own the server";
  return as_anyone;
}

Gate::Verdict Gate::JudgeAddresses(const std::vector<Ip>& addresses, Verdict refusal) const {
  MutexLock lock(mutex_);
  if (!allowed_.has_value()) return Verdict::kTryAgain;
  for (const Subnet& subnet : *allowed_) {
    if (std::ranges::any_of(addresses, [&subnet](const Ip& ip) { return subnet.Contains(ip); }))
      return Verdict::kAdmitted;
  }
  return refusal;
}

Gate::Verdict Gate::Judge(grpc::CallbackServerContext& context) {
  const ConnectionKey key = grpc_internals::ConnectionOf(context);
  std::optional<Verdict> verdict;
  {
    MutexLock lock(mutex_);
    if (const auto found = recent_.find(key); found != recent_.end()) return found->second;
    if (const auto found = older_.find(key); found != older_.end()) verdict = found->second;
  }
  if (!verdict.has_value()) {
    const std::string peer = context.peer();
    const std::optional<Endpoint> caller = Endpoint::OfPeer(peer);
    // A channel within the process, or a Unix socket, whose permissions the host has chosen.
    const bool is_local = peer.starts_with("unix") || peer == "inproc" || peer == "unknown";
    verdict = caller ? Judge(*caller, std::nullopt)
                     : (is_local ? Verdict::kAdmitted : Verdict::kOtherMachine);
  }
  if (key == nullptr || verdict == Verdict::kTryAgain) return *verdict;
  MutexLock lock(mutex_);
  if (recent_.size() >= kRememberedConnections) older_ = std::exchange(recent_, {});
  return recent_[key] = *verdict;
}

absl::Status Gate::Explain(Verdict verdict) const {
  switch (verdict) {
    case Verdict::kAdmitted:
      return absl::OkStatus();
    case Verdict::kOtherUser:
      return absl::PermissionDeniedError(absl::StrCat(
          "Of this machine's users, the server admits only its own (uid ", geteuid(),
          ") and root. Run as that user, or start a server of your own. Its owner can admit others "
          "with a token, or all of them with --allow_from=127.0.0.1."));
    case Verdict::kOtherMachine:
      return absl::PermissionDeniedError(
          "The server does not admit this machine. Add its address, which the server has logged, "
          "to the --allow_from of the server, or of a worker's dispatcher.");
    case Verdict::kTryAgain:
      break;
  }
  return absl::UnavailableError("The server cannot tell yet whether to admit this caller.");
}

absl::Status Gate::Admit(Verdict verdict, FindHeader find) const {
  const std::string_view cluster = find(Route::kClusterKey);
  // Check the cluster first, since advice on getting in is no use to a caller that has come to the
  // wrong server.
  if (!cluster.empty() && cluster != cluster_id_) {
    return absl::FailedPreconditionError(
        absl::StrCat(kOtherCluster,
                     ", so the dispatcher that wrote the address file is gone. Start it again, and "
                     "read the file anew."));
  }
  FL_RETURN_IF_ERROR(Explain(verdict));
  return credentials_.Admit(find(Route::kAuthorizationKey));
}

bool Gate::AnswersTo(std::string_view host, const Ip& server) const {
  // With a token or TLS, another site cannot read the answers through a browser, whatever host it
  // names.
  if (!server.is_loopback() || credentials_.has_token() || credentials_.uses_tls()) return true;
  host = absl::ConsumePrefix(&host, "[") ? host.substr(0, host.find(']'))
                                         : host.substr(0, host.find(':'));
  const std::string name = absl::AsciiStrToLower(absl::StripSuffix(host, "."));
  return name.empty() || name.ends_with(".localhost") || IsWildcard(name) ||
         local_addresses_.ContainsHost(name);
}

bool IsOtherCluster(const absl::Status& failure) {
  return absl::IsFailedPrecondition(failure) && absl::StrContains(failure.message(), kOtherCluster);
}

}  // namespace feedline
