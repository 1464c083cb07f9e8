#include "transfer/connection/grpc_connection.h"

#include <concepts>
#include <utility>

#include "feedline/rpc_client.h"
#include "transfer/methods.h"

namespace feedline {
namespace {

template <typename Incoming, typename Outgoing>
class GrpcConnection final : public Connection<Incoming, Outgoing> {
 public:
  GrpcConnection(StreamReader<Incoming> reader, StreamWriter<Outgoing> writer)
      : reader_(std::move(reader)), writer_(std::move(writer)) {}

  void Read(Connection<Incoming, Outgoing>::OnMessage on_message) override {
    reader_.Read([on_message = std::move(on_message)](absl::StatusOr<Incoming> message) mutable {
      // A worker passes on why it cannot read, and OUT_OF_RANGE would say that the task had ended.
      if (kIsWorkers && absl::IsOutOfRange(message.status()))
        message = absl::CancelledError("The reader has stopped sending.");
      std::move(on_message)(std::move(message));
    });
  }

  void Write(Outgoing message, Callback on_sent) override {
    writer_.Write(message, std::move(on_sent));
  }

  // A reader that will try again needs neither the exact status nor the frames that wait.
  void End(const absl::Status& status) override {
    if (kIsWorkers && !IsRetryable(status)) {
      writer_.End(status);
    } else {
      writer_.Abort(status);
    }
  }

 private:
  static constexpr bool kIsWorkers = std::same_as<Incoming, wire::StreamRequest>;

  const StreamReader<Incoming> reader_;
  const StreamWriter<Outgoing> writer_;
};

}  // namespace

std::unique_ptr<ConnectionToWorker> DialOverGrpc(const Channel& worker) {
  auto [requests, responses] = OpenStream(worker, methods::kReadTask);
  return std::make_unique<GrpcConnection<wire::StreamResponse, wire::StreamRequest>>(
      std::move(responses), std::move(requests));
}

std::unique_ptr<ConnectionToReader> AcceptOverGrpc(StreamReader<wire::StreamRequest> requests,
                                                   StreamWriter<wire::StreamResponse> responses) {
  return std::make_unique<GrpcConnection<wire::StreamRequest, wire::StreamResponse>>(
      std::move(requests), std::move(responses));
}

}  // namespace feedline
