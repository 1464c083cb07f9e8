#include <grpcpp/support/byte_buffer.h>

#include <atomic>

#include "feedline/clock.h"
#include "feedline/service.h"
#include "reactor/compat/grpc_internals.h"
#include "reactor/macros.h"
#include "reactor/rpc/codec.h"
#include "reactor/rpc/served_method.h"

namespace feedline {

// Lives until both gRPC and the handle have let go of it.
class UntypedCall::Reactor final : public grpc_internals::NonBlockingReactor {
 public:
  Reactor(grpc::ByteBuffer* response, const std::stop_token& closing, ServedMethod* method)
      : response_(response),
        method_(method),
        arrived_(method == nullptr ? absl::Time() : SystemClock().Now()),
        on_closing_(closing, Canceller{this}) {}

  std::stop_token cancellation() const { return cancellation_.get_token(); }

  // Only the first caller wins, and only the winner may touch response_, which belongs to gRPC.
  bool Claim() { return !claimed_.exchange(true); }

  void FinishWith(grpc::ByteBuffer& response) {
    response_->Swap(&response);
    End(grpc::Status::OK);
  }

  // Counts first, since the server may be gone once its last call has finished.
  void End(const grpc::Status& status) {
    if (method_ != nullptr) {
      method_->latency.Add(SystemClock().Now() - arrived_);
      const auto code = static_cast<size_t>(status.error_code());
      ++method_->calls_by_code[code < ServedMethod::kCodes ? code : size_t{grpc::UNKNOWN}];
    }
    Finish(status);
  }

  void Release() {
    if (--owners_ == 0) delete this;
  }

 private:
  struct Canceller {
    // With no owner left, the reactor's destructor is waiting for this to return.
    void operator()() const {
      for (int owners = reactor->owners_; owners > 0;) {
        if (!reactor->owners_.compare_exchange_weak(owners, owners + 1)) continue;
        reactor->OnCancel();
        reactor->Release();
        return;
      }
    }
    Reactor* reactor;
  };

  void OnCancel() override {
    cancellation_.request_stop();
    if (Claim()) End(grpc::Status::CANCELLED);
  }

  void OnDone() override { Release(); }

  grpc::ByteBuffer* const response_;
  ServedMethod* const method_;
  const absl::Time arrived_;
  std::stop_source cancellation_;
  std::atomic<bool> claimed_ = false;
  std::atomic<int> owners_ = 2;
  std::stop_callback<Canceller> on_closing_;
};

void UntypedCall::Releaser::operator()(Reactor* reactor) const {
  if (reactor->Claim()) {
    reactor->End({grpc::StatusCode::CANCELLED, "The server dropped the call. Try again."});
  }
  reactor->Release();
}

std::pair<UntypedCall, grpc::ServerUnaryReactor*> UntypedCall::Begin(grpc::ByteBuffer* response,
                                                                     const std::stop_token& closing,
                                                                     ServedMethod* method) {
  auto* reactor = new Reactor(response, closing, method);
  return {UntypedCall(reactor), reactor};
}

std::stop_token UntypedCall::cancellation() const { return reactor_->cancellation(); }

void UntypedCall::Fail(const absl::Status& error) && {
  FL_DCHECK(!error.ok());
  const auto reactor = std::move(reactor_);
  if (reactor->Claim()) reactor->End(ToGrpcStatus(error));
}

void UntypedCall::FinishEncoded(grpc::ByteBuffer& response) && {
  const auto reactor = std::move(reactor_);
  if (reactor->Claim()) reactor->FinishWith(response);
  response.Clear();
}

void UntypedCall::FinishMessage(const google::protobuf::MessageLite& response) && {
  grpc::ByteBuffer bytes;
  if (const absl::Status status = Serialize(response, bytes); !status.ok()) {
    std::move(*this).Fail(status);
    return;
  }
  std::move(*this).FinishEncoded(bytes);
}

}  // namespace feedline
