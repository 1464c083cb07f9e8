#include "reactor/rpc/unary_reactor.h"

#include <grpcpp/support/byte_buffer.h>

#include <utility>

#include "feedline/clock.h"
#include "reactor/rpc/grpc_status.h"

namespace feedline {

std::shared_ptr<UnaryReactor> UnaryReactor::Accept(grpc::CallbackServerContext& context,
                                                   grpc::ByteBuffer& response,
                                                   ServedMethod* method) {
  auto reactor = std::make_shared<UnaryReactor>(context, response, method);
  reactor->self_ = reactor;
  return reactor;
}

UnaryReactor::UnaryReactor(grpc::CallbackServerContext& context, grpc::ByteBuffer& response,
                           ServedMethod* method)
    : CallState(context),
      response_(response),
      method_(method),
      arrived_(method == nullptr ? absl::Time() : SystemClock().Now()) {}

void UnaryReactor::Answer(grpc::ByteBuffer& response) {
  if (!Claim()) return;
  response_.Swap(&response);
  CountAndFinish(grpc::Status::OK);
}

void UnaryReactor::Fail(const absl::Status& error) {
  if (Claim()) CountAndFinish(ToGrpcStatus(error));
}

void UnaryReactor::Cancel() {
  SignalCancellation();
  if (!Claim()) return;
  cut_short_ = true;
  CountAndFinish(grpc::Status::CANCELLED);
}

// Counts first, since the server may be gone once its last call has finished.
void UnaryReactor::CountAndFinish(const grpc::Status& status) {
  if (method_ != nullptr) {
    method_->latency.Add(SystemClock().Now() - arrived_);
    const auto code = static_cast<size_t>(status.error_code());
    ++method_->calls_by_code[code < ServedMethod::kCodes ? code : size_t{grpc::UNKNOWN}];
  }
  Finish(status);
}

void UnaryReactor::OnDone() {
  const auto last = std::move(self_);
  LeaveContext(/*remember=*/cut_short_);
}

}  // namespace feedline
