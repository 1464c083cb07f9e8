#include "services/worker/streams/reader_connection.h"

#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "transfer/transports/transports.h"

namespace feedline {
namespace {

// A transport may copy its payload, and more than this would keep a loop from its other work.
constexpr size_t kMaxInlineSendBytes = size_t{1} << 20U;
// A little under the interval at which even an idle reader speaks.
constexpr absl::Duration kTrimInterval = absl::Seconds(4);

}  // namespace

void ReaderConnection::Listen(Listener listener) {
  stream_.Read([weak = weak_from_this(),
                listener = std::move(listener)](const absl::StatusOr<absl::Cord>& bytes) mutable {
    if (const auto self = weak.lock()) std::move(listener)(self->Hear(bytes));
  });
}

absl::StatusOr<wire::StreamRequest> ReaderConnection::Hear(
    const absl::StatusOr<absl::Cord>& bytes) {
  FL_RETURN_IF_ERROR(bytes.status());
  wire::StreamRequest request;
  if (bytes->size() > limits::kStreamRequestBytes || !request.ParseFromString(*bytes)) {
    return absl::InvalidArgumentError(
        absl::StrCat("The ", bytes->size(), " bytes received are not a StreamRequest of at most ",
                     limits::kStreamRequestBytes, " bytes."));
  }
  if (sender_ == nullptr) return request;
  if (request.transport_ready()) transport_ready_ = true;
  if (!request.transport_note().empty())
    FL_RETURN_IF_ERROR(sender_->OnNote(request.transport_note()));
  TrimWhenDue();
  return request;
}

void ReaderConnection::TrimWhenDue() {
  const absl::Time now = runtime_->options.clock->Now();
  if (now - trimmed_at_ < kTrimInterval) return;
  trimmed_at_ = now;
  runtime_->pool.Run([self = shared_from_this()] { self->share_->Release(self->sender_->Trim()); });
}

void ReaderConnection::Greet(const wire::StreamRequest::Open& open, bool resumed) {
  wire::StreamResponse response;
  wire::StreamResponse::Opened& opened = *response.mutable_opened();
  opened.set_worker_uid(runtime_->uid);
  opened.set_resumed(resumed);
  if (const absl::Status started = StartTransport(open); started.ok()) {
    opened.set_transport_greeting(sender_->Greeting());
  } else {
    opened.set_transport_refusal(started.ToString());
  }
  stream_.Write(response.SerializeAsCord());
}

absl::Status ReaderConnection::StartTransport(const wire::StreamRequest::Open& open) {
  FL_ASSIGN_OR_RETURN(const std::shared_ptr<Transport> transport, FindTransport(open.transport()));
  FL_ASSIGN_OR_RETURN(sender_,
                      transport->NewSender(open.transport_request(),
                                           std::bind_front(&TransportShare::Reserve, share_)));
  return absl::OkStatus();
}

void ReaderConnection::Send(wire::StreamResponse frame, absl::Cord payload, Callback on_sent) {
  const bool heavy = transport_ready_ && payload.size() > kMaxInlineSendBytes;
  Frame next{std::move(frame), std::move(payload), std::move(on_sent)};
  std::unique_lock lock(mutex_);
  if (backlog_.empty() && !heavy) {
    lock.unlock();
    Write(std::move(next));
    return;
  }
  backlog_.push_back(std::move(next));
  if (backlog_.size() > 1) return;
  lock.unlock();
  runtime_->pool.Run([self = shared_from_this()] { self->SendBacklog(); });
}

void ReaderConnection::SendBacklog() {
  for (std::unique_lock lock(mutex_); !backlog_.empty(); backlog_.pop_front()) {
    Frame frame = std::move(backlog_.front());
    lock.unlock();
    Write(std::move(frame));
    lock.lock();
  }
}

void ReaderConnection::Write(Frame frame) {
  std::optional<std::string> locator;
  if (transport_ready_ && !frame.payload.empty()) locator = sender_->Send(frame.payload);
  if (locator.has_value()) {
    frame.message.set_locator(*std::move(locator));
  } else {
    frame.message.set_payload(frame.payload);
  }
  stream_.Write(frame.message.SerializeAsCord(), std::move(frame.on_sent));
}

}  // namespace feedline
