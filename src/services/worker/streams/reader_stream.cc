#include "services/worker/streams/reader_stream.h"

#include <functional>
#include <utility>

#include "reactor/macros.h"
#include "transfer/transports/transports.h"

namespace feedline {
namespace {

// A transport may copy its payload, and more than this would keep a loop from its other work.
constexpr size_t kMaxInlineSendBytes = size_t{1} << 20U;
// A little under the interval at which even an idle reader speaks.
constexpr absl::Duration kTrimInterval = absl::Seconds(4);

}  // namespace

void ReaderStream::Listen(ConnectionToReader::OnMessage on_request) {
  connection_->Read([weak = weak_from_this(), on_request = std::move(on_request)](
                        absl::StatusOr<wire::StreamRequest> request) mutable {
    const auto self = weak.lock();
    if (self == nullptr) return;
    const absl::Status status = request.ok() ? self->TellTransport(*request) : request.status();
    std::move(on_request)(status.ok() ? std::move(request) : status);
  });
}

absl::Status ReaderStream::TellTransport(const wire::StreamRequest& request) {
  if (sender_ == nullptr) return absl::OkStatus();
  if (request.transport_ready()) transport_ready_ = true;
  if (!request.transport_note().empty())
    FL_RETURN_IF_ERROR(sender_->OnNote(request.transport_note()));
  TrimWhenDue();
  return absl::OkStatus();
}

void ReaderStream::TrimWhenDue() {
  const absl::Time now = worker_.clock->Now();
  if (now - trimmed_at_ < kTrimInterval) return;
  trimmed_at_ = now;
  // Thousands of streams would otherwise start pool threads together, with nothing to free.
  if (share_->empty()) return;
  worker_.pool->Run([self = shared_from_this()] { self->share_->Release(self->sender_->Trim()); });
}

void ReaderStream::Greet(const wire::StreamRequest::Open& open, bool resumed) {
  wire::StreamResponse response;
  wire::StreamResponse::Opened& opened = *response.mutable_opened();
  opened.set_worker_uid(worker_.uid);
  opened.set_resumed(resumed);
  if (const absl::Status started = StartTransport(open); started.ok()) {
    opened.set_transport_greeting(sender_->Greeting());
  } else {
    opened.set_transport_refusal(started.ToString());
  }
  connection_->Write(std::move(response), nullptr);
}

absl::Status ReaderStream::StartTransport(const wire::StreamRequest::Open& open) {
  FL_ASSIGN_OR_RETURN(const std::shared_ptr<Transport> transport, FindTransport(open.transport()));
  FL_ASSIGN_OR_RETURN(sender_,
                      transport->NewSender(open.transport_request(),
                                           std::bind_front(&TransportShare::Reserve, share_)));
  return absl::OkStatus();
}

void ReaderStream::Send(wire::StreamResponse frame, absl::Cord payload, Callback on_sent) {
  const bool heavy = transport_ready_ && payload.size() > kMaxInlineSendBytes;
  Frame next{std::move(frame), std::move(payload), std::move(on_sent)};
  MutexLock lock(mutex_);
  if (backlog_.empty() && !heavy) {
    lock.unlock();
    Write(std::move(next));
    return;
  }
  backlog_.push_back(std::move(next));
  if (backlog_.size() > 1) return;
  lock.unlock();
  worker_.pool->Run([self = shared_from_this()] { self->SendBacklog(); });
}

void ReaderStream::SendBacklog() {
  for (MutexLock lock(mutex_); !backlog_.empty(); backlog_.pop_front()) {
    Frame frame = std::move(backlog_.front());
    lock.unlock();
    Write(std::move(frame));
    lock.lock();
  }
}

void ReaderStream::Write(Frame frame) {
  std::optional<std::string> locator;
  if (transport_ready_ && !frame.payload.empty()) locator = sender_->Send(frame.payload);
  if (locator.has_value()) {
    frame.message.set_locator(*std::move(locator));
  } else {
    frame.message.set_payload(frame.payload);
  }
  connection_->Write(std::move(frame.message), std::move(frame.on_sent));
}

}  // namespace feedline
