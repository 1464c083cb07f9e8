#pragma once

#include <atomic>
#include <memory>

#include "reactor/compat/grpc_internals.h"
#include "reactor/rpc/call_state.h"
#include "reactor/rpc/served_method.h"

namespace feedline {

// Serves one call of a unary method. It lives until both gRPC and the handles have let go of it.
class UnaryReactor final : public internal::CallState, public grpc_internals::NonBlockingReactor {
 public:
  // The handler must give the result to gRPC. The outcome is counted in `method`, unless that is
  // null.
  static std::shared_ptr<UnaryReactor> Accept(grpc::CallbackServerContext& context,
                                              grpc::ByteBuffer& response, ServedMethod* method);

  UnaryReactor(grpc::CallbackServerContext& context, grpc::ByteBuffer& response,
               ServedMethod* method);

  void Answer(grpc::ByteBuffer& response) override;
  void Fail(const absl::Status& error) override;
  void Cancel() override;

 private:
  // Only the first caller wins, and only the winner may touch response_, which belongs to gRPC.
  bool Claim() { return SealAllMetadata(); }
  void CountAndFinish(const grpc::Status& status);

  void OnCancel() override { Cancel(); }
  void OnDone() override;

  grpc::ByteBuffer& response_;
  ServedMethod* const method_;
  const absl::Time arrived_;
  // Whether the call finished while a handle was still expected to answer it.
  std::atomic<bool> cut_short_ = false;
  // Keeps this object alive for as long as gRPC uses it.
  std::shared_ptr<UnaryReactor> self_;
};

}  // namespace feedline
