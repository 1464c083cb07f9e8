#include "reactor/rpc/call_state.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>
#include <grpcpp/server_context.h>

#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "reactor/rpc/metadata.h"

namespace feedline::internal {
namespace {

// What HTTP/2 counts for each entry, beyond its text.
constexpr size_t kBytesAroundEntry = 32;

std::string CopyOf(const grpc::string_ref& text) { return {text.data(), text.size()}; }

absl::Time ReadDeadline(const grpc::CallbackServerContext& context) {
  const std::chrono::system_clock::time_point deadline = context.deadline();
  return deadline == std::chrono::system_clock::time_point::max() ? absl::InfiniteFuture()
                                                                  : absl::FromChrono(deadline);
}

CallMetadata ReadMetadata(const grpc::CallbackServerContext& context) {
  CallMetadata metadata;
  for (const auto& [key, value] : context.client_metadata())
    metadata.emplace(CopyOf(key), CopyOf(value));
  return metadata;
}

Authentication ReadAuthentication(const grpc::CallbackServerContext& context) {
  Authentication proved;
  const std::shared_ptr<const grpc::AuthContext> connection = context.auth_context();
  if (connection == nullptr) return proved;
  for (const auto& [name, value] : *connection)
    proved.properties.emplace(CopyOf(name), CopyOf(value));
  for (const grpc::string_ref& identity : connection->GetPeerIdentity())
    proved.identities.push_back(CopyOf(identity));
  proved.uses_tls = proved.properties.contains(GRPC_SSL_SESSION_REUSED_PROPERTY);
  return proved;
}

}  // namespace

CallState::CallState(grpc::CallbackServerContext& context)
    : peer_(context.peer()), context_(&context) {}

void CallState::CancelOn(const std::stop_token& closing, const std::shared_ptr<CallState>& call) {
  call->on_closing_.emplace(closing, [weak = std::weak_ptr(call)] {
    if (const auto alive = weak.lock()) alive->Cancel();
  });
}

template <typename T>
T CallState::Look(T (*read)(const grpc::CallbackServerContext&), T Remembered::* copy) const {
  MutexLock lock(mutex_);
  if (context_ != nullptr) return read(*context_);
  return remembered_ != nullptr ? (*remembered_).*copy : Remembered().*copy;
}

absl::Time CallState::deadline() const { return Look(ReadDeadline, &Remembered::deadline); }

CallMetadata CallState::metadata() const { return Look(ReadMetadata, &Remembered::metadata); }

Authentication CallState::authentication() const {
  return Look(ReadAuthentication, &Remembered::authentication);
}

absl::Status CallState::Allowance::Spend(std::string_view key, std::string_view value) {
  FL_RETURN_IF_ERROR(CheckMetadata(key, value));
  if (sealed) {
    return absl::FailedPreconditionError(absl::StrCat("The call's ", name,
                                                      " metadata has been sent, so '", key,
                                                      "' is too late. Add it sooner."));
  }
  const size_t value_bytes = key.ends_with("-bin") ? (value.size() + 2) / 3 * 4 : value.size();
  const size_t total = bytes + key.size() + value_bytes + kBytesAroundEntry;
  if (total > max_bytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("With '", key, "' the call's ", name, " metadata would take ", total,
                     " bytes, but the limit is ", max_bytes, ". Send it in a message."));
  }
  bytes = total;
  return absl::OkStatus();
}

absl::Status CallState::AddInitialMetadata(std::string_view key, std::string_view value) {
  MutexLock lock(mutex_);
  FL_RETURN_IF_ERROR(initial_.Spend(key, value));
  context_->AddInitialMetadata(std::string(key), std::string(value));
  return absl::OkStatus();
}

absl::Status CallState::AddTrailingMetadata(std::string_view key, std::string_view value) {
  MutexLock lock(mutex_);
  FL_RETURN_IF_ERROR(trailing_.Spend(key, value));
  context_->AddTrailingMetadata(std::string(key), std::string(value));
  return absl::OkStatus();
}

bool CallState::SealInitialMetadata() {
  MutexLock lock(mutex_);
  return !std::exchange(initial_.sealed, true);
}

bool CallState::SealAllMetadata() {
  MutexLock lock(mutex_);
  initial_.sealed = true;
  return !std::exchange(trailing_.sealed, true);
}

void CallState::LeaveContext(bool remember) {
  MutexLock lock(mutex_);
  const grpc::CallbackServerContext& context = *std::exchange(context_, nullptr);
  if (!remember) return;
  remembered_ = std::make_unique<Remembered>(ReadDeadline(context), ReadMetadata(context),
                                             ReadAuthentication(context));
}

}  // namespace feedline::internal
