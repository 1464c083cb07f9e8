#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "feedline/stream.h"
#include "feedline/transport.h"
#include "feedline/wire/stream.pb.h"
#include "services/worker/runtime/runtime.h"
#include "services/worker/streams/transport_share.h"

namespace feedline {

// The worker's end of one reader's connection: its stream, and the transport agreed on it.
// Thread-safe; nothing here blocks. Create it with std::make_shared.
class ReaderConnection : public std::enable_shared_from_this<ReaderConnection> {
 public:
  using Listener = absl::AnyInvocable<void(absl::StatusOr<wire::StreamRequest>) &&>;

  ReaderConnection(std::shared_ptr<WorkerRuntime> runtime, Stream stream)
      : runtime_(std::move(runtime)), stream_(std::move(stream)) {}

  // Waits for the next request, and takes care of what it says to the transport. One at a time.
  void Listen(Listener listener);

  // Sets up the transport, and answers the first request. Call it once, before Send.
  void Greet(const wire::StreamRequest::Open& open, bool resumed);

  // Sends frames in order. `on_sent` is as for Stream::Write.
  void Send(wire::StreamResponse frame, absl::Cord payload, Callback on_sent);

  void End(const absl::Status& status) { stream_.End(status); }

 private:
  struct Frame {
    wire::StreamResponse message;
    absl::Cord payload;
    Callback on_sent;
  };

  absl::StatusOr<wire::StreamRequest> Hear(const absl::StatusOr<absl::Cord>& bytes);
  absl::Status StartTransport(const wire::StreamRequest::Open& open);
  void TrimWhenDue();
  void SendBacklog();
  void Write(Frame frame);

  const std::shared_ptr<WorkerRuntime> runtime_;
  Stream stream_;
  const std::shared_ptr<TransportShare> share_ = std::make_shared<TransportShare>(runtime_->budget);
  // Null if the transport was refused. Constant after Greet.
  std::unique_ptr<Transport::Sender> sender_;
  std::atomic<bool> transport_ready_ = false;
  // Used only while a request is heard.
  absl::Time trimmed_at_ = runtime_->options.clock->Now();

  std::mutex mutex_;
  // Waiting for the pool, where the first is being sent.
  std::deque<Frame> backlog_;
};

}  // namespace feedline
