#include "feedline/call.h"

#include <grpcpp/support/byte_buffer.h>

#include "reactor/rpc/call_state.h"
#include "reactor/rpc/codec.h"

namespace feedline {

std::stop_token IncomingCall::cancellation() const { return state_->cancellation(); }

absl::Time IncomingCall::deadline() const { return state_->deadline(); }

CallMetadata IncomingCall::metadata() const { return state_->metadata(); }

std::optional<std::string> IncomingCall::metadata(std::string_view key) const {
  const CallMetadata all = metadata();
  const auto [first, last] = all.equal_range(key);
  return first == last ? std::nullopt : std::optional(first->second);
}

const std::string& IncomingCall::peer() const { return state_->peer(); }

Authentication IncomingCall::authentication() const { return state_->authentication(); }

absl::Status IncomingCall::AddInitialMetadata(std::string_view key, std::string_view value) const {
  return state_->AddInitialMetadata(key, value);
}

absl::Status IncomingCall::AddTrailingMetadata(std::string_view key, std::string_view value) const {
  return state_->AddTrailingMetadata(key, value);
}

void UntypedCall::Duty::Drop() {
  state_->Fail(absl::CancelledError("The server dropped the call. Try again."));
}

void UntypedCall::Fail(const absl::Status& error) && {
  const auto state = duty_.Take();
  if (state == nullptr) return;
  state->Fail(error.ok() ? absl::InternalError("The server's handler called Fail with OK. It must "
                                               "give an error, or call Finish.")
                         : error);
}

void UntypedCall::FinishEncoded(grpc::ByteBuffer& response) && {
  // A buffer that was never filled is not an empty message to gRPC, but a reason to abort.
  if (!response.Valid()) response = ToByteBuffer({});
  if (const absl::Status fits = CheckMessageSize(response.Length()); !fits.ok()) {
    std::move(*this).Fail(fits);
  } else if (const auto state = duty_.Take()) {
    state->Answer(response);
  }
  response.Clear();
}

void UntypedCall::FinishEncoded(const absl::Cord& response) && {
  grpc::ByteBuffer bytes = ToByteBuffer(response);
  std::move(*this).FinishEncoded(bytes);
}

void UntypedCall::FinishMessage(const google::protobuf::MessageLite& response) && {
  grpc::ByteBuffer bytes;
  if (const absl::Status status = internal::Serialize(response, bytes); !status.ok()) {
    std::move(*this).Fail(status);
    return;
  }
  std::move(*this).FinishEncoded(bytes);
}

}  // namespace feedline
