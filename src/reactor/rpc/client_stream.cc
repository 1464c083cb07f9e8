#include <grpcpp/client_context.h>
#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/support/client_callback.h>

#include <optional>
#include <string>

#include "feedline/rpc_client.h"
#include "reactor/rpc/client_context.h"
#include "reactor/rpc/duplex.h"
#include "reactor/rpc/grpc_status.h"

namespace feedline {
namespace {

// A client's end of one call of any streaming method.
class ClientStream final
    : public Duplex<grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  static std::shared_ptr<ClientStream> Open(const Channel& channel, const char* path,
                                            const StreamLimits& limits,
                                            const CallOptions& options) {
    auto stream = std::make_shared<ClientStream>(path, limits);
    stream->Keep(stream);
    if (const absl::Status fault = CheckOutboundCall(channel, options); !fault.ok()) {
      stream->Conclude(fault, fault);
      return stream;
    }
    stream->Start(channel, options);
    stream->on_cancel_.emplace(options.cancel, [weak = std::weak_ptr(stream)] {
      if (const auto alive = weak.lock()) alive->Abort(CallCancelled());
    });
    return stream;
  }

  ClientStream(const char* path, const StreamLimits& limits) : Duplex(limits), path_(path) {}

  absl::Status Reject(const absl::Status& fault) override {
    absl::Status loss = absl::DataLossError(
        absl::StrCat(fault.message(), " Give both sides the same definition of ", path_, "."));
    TellReaders(loss);
    Abort(loss);
    return loss;
  }

  // It left as the call began.
  void SendInitialMetadata() override {}

 private:
  void Start(const Channel& channel, const CallOptions& options) {
    grpc::GenericStubCallback(PrepareContext(channel, options.metadata, options.deadline, context_))
        .PrepareBidiStreamingCall(&context_, path_, {}, this);
    // Lets operations start from outside a reaction.
    AddHold();
    StartCall();
  }

  void OnReadFailed() override {
    MutexLock lock(mutex());
    Close();
  }

  void OnDelivered() override ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex()) {
    if (status().ok()) {
      StartWritesDone();
    } else {
      Break(status());
    }
  }

  // The server has finished, but its last messages and its status are still to be read.
  void OnWriteFailed() override {}
  void Interrupt() override { context_.TryCancel(); }
  // Outside a reaction, gRPC runs the OnDone that this may cause on one of its own threads.
  void OnQuiet() override { RemoveHold(); }

  void OnDone(const grpc::Status& received) override {
    MutexLock lock(mutex());
    const absl::Status outcome = broken() ? status() : FromGrpcStatus(received);
    lock.unlock();
    Conclude(outcome, outcome.ok() ? absl::OutOfRangeError("The stream has ended.") : outcome);
  }

  const std::string path_;
  grpc::ClientContext context_;
  std::optional<std::stop_callback<Callback>> on_cancel_;
};

}  // namespace

internal::OpenedStream internal::OpenStream(const Channel& channel, const char* path,
                                            const StreamLimits& limits,
                                            const CallOptions& options) {
  const auto stream = ClientStream::Open(channel, path, limits, options);
  return {stream, StreamHold(nullptr, [stream](const void*) { stream->Abort(CallCancelled()); })};
}

}  // namespace feedline
