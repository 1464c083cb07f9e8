#include "transfer/connection/grpc_connection.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/rpc/stream_ends.h"
#include "transfer/methods.h"

namespace feedline {
namespace {

// Bytes that are no message of at most `max_bytes` are read as an error with the code `kMalformed`.
template <typename Incoming, typename Outgoing, absl::StatusCode kMalformed>
class GrpcConnection final : public Connection<Incoming, Outgoing> {
 public:
  GrpcConnection(Stream stream, size_t max_bytes)
      : stream_(std::move(stream)), max_bytes_(max_bytes) {}

  void Read(Connection<Incoming, Outgoing>::OnMessage on_message) override {
    stream_.Read([max_bytes = max_bytes_, on_message = std::move(on_message)](
                     const absl::StatusOr<absl::Cord>& bytes) mutable {
      std::move(on_message)(bytes.ok() ? Decode(*bytes, max_bytes) : bytes.status());
    });
  }

  void Write(Outgoing message, Callback on_sent) override {
    stream_.Write(message.SerializeAsCord(), std::move(on_sent));
  }

  void End(const absl::Status& status) override { stream_.End(status); }

 private:
  static absl::StatusOr<Incoming> Decode(const absl::Cord& bytes, size_t max_bytes) {
    Incoming message;
    if (bytes.size() <= max_bytes && message.ParseFromString(bytes)) return message;
    return absl::Status(kMalformed,
                        absl::StrCat("The ", bytes.size(), " bytes received are not a ",
                                     Incoming::descriptor()->name(), " of at most ", max_bytes,
                                     " bytes. Run the same release on both sides."));
  }

  Stream stream_;
  const size_t max_bytes_;
};

}  // namespace

std::unique_ptr<ConnectionToWorker> DialOverGrpc(const Channel& worker) {
  return std::make_unique<
      GrpcConnection<wire::StreamResponse, wire::StreamRequest, absl::StatusCode::kDataLoss>>(
      StreamEnds::Open(worker, methods::kReadTask), INT32_MAX);
}

std::unique_ptr<ConnectionToReader> AcceptOverGrpc(Stream stream, size_t max_request_bytes) {
  return std::make_unique<GrpcConnection<wire::StreamRequest, wire::StreamResponse,
                                         absl::StatusCode::kInvalidArgument>>(std::move(stream),
                                                                              max_request_bytes);
}

}  // namespace feedline
