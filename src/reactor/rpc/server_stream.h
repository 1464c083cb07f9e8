#pragma once

#include <grpcpp/support/server_callback.h>

#include <memory>

#include "reactor/rpc/call_state.h"
#include "reactor/rpc/duplex.h"
#include "reactor/rpc/served_method.h"

namespace feedline {

// Serves one call of any streaming method.
class ServerStream final
    : public internal::CallState,
      public Duplex<grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  // Begins to serve a call. The handler must return the result to gRPC. The stream counts among the
  // open streams of `method`.
  static std::shared_ptr<ServerStream> Accept(grpc::CallbackServerContext& context,
                                              ServedMethod& method);

  ServerStream(grpc::CallbackServerContext& context, ServedMethod& method)
      : CallState(context), Duplex(method.limits), context_(context), method_(method) {}

  void Answer(grpc::ByteBuffer& response) override;
  void Fail(const absl::Status& error) override { End(error); }
  void Cancel() override;

  absl::Status Reject(const absl::Status& fault) override;
  void SendInitialMetadata() override;

 private:
  absl::Status CheckIncoming(size_t bytes) const override { return method_.CheckRequest(bytes); }
  void OnReadFailed() override;
  void BeforeFirstWrite() override { SealInitialMetadata(); }
  void OnDelivered() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex()) { Close(); }
  void OnWriteFailed() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex());
  void Interrupt() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex());
  void OnQuiet() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex());

  void OnCancel() override { Cancel(); }
  void OnDone() override;

  // These two are valid until OnDone.
  grpc::CallbackServerContext& context_;
  ServedMethod& method_;
};

}  // namespace feedline
