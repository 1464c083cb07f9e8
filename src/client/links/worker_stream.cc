#include "client/links/worker_stream.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "transfer/encoding/frame.h"
#include "transfer/transports/transports.h"

namespace feedline {

WorkerStream::WorkerStream(const ReaderContext& context, const TaskRoute& task, uint64_t reader_id,
                           int64_t received, wire::StreamRequest first, Listener& listener)
    : context_(context),
      address_(task.address),
      listener_(listener),
      transport_(context.options.transport),
      received_(received),
      connection_(context.runtime.options().dial(task.address, task.channel)),
      scope_(context.runtime) {
  if (const absl::Status started = StartTransport(); !started.ok()) {
    scope_.Bind([this, started] { End(started); })();
    return;
  }
  wire::StreamRequest::Open& open = *first.mutable_open();
  open.set_version(kStreamVersion);
  open.set_task_id(task.task_id);
  open.set_reader_id(reader_id);
  open.set_received(received);
  open.set_trainer_id(context.options.trainer_id);
  open.set_transport(transport_);
  open.set_transport_request(receiver_->Request());
  connection_->Write(std::move(first), nullptr);
  Listen();
  AwaitTick();
}

absl::Status WorkerStream::StartTransport() {
  const bool automatic = context_.options.transport == kAutoTransport;
  if (transport_ == kAutoTransport) {
    transport_ =
        context_.runtime.IsOnThisMachine(address_) ? kSharedMemoryTransport : kStreamTransport;
  }
  FL_ASSIGN_OR_RETURN(const std::shared_ptr<Transport> transport, FindTransport(transport_));
  absl::StatusOr<std::unique_ptr<Transport::Receiver>> receiver = transport->NewReceiver();
  if (!receiver.ok() && automatic && transport_ != kStreamTransport) {
    transport_ = kStreamTransport;
    return StartTransport();
  }
  FL_ASSIGN_OR_RETURN(receiver_, std::move(receiver));
  return absl::OkStatus();
}

void WorkerStream::Send(wire::StreamRequest request) {
  if (opened_ && receiver_ != nullptr) {
    request.set_transport_ready(true);
    request.set_transport_note(receiver_->TakeNote());
  }
  connection_->Write(std::move(request), nullptr);
}

void WorkerStream::Listen() {
  connection_->Read(scope_.Bind([this](const absl::StatusOr<wire::StreamResponse>& frame) {
    if (!frame.ok()) {
      End(absl::IsOutOfRange(frame.status()) ? absl::OkStatus() : frame.status());
      return;
    }
    Listen();
    if (const absl::Status heard = Hear(*frame); !heard.ok()) End(heard);
  }));
}

// On success this object may be gone.
absl::Status WorkerStream::Hear(const wire::StreamResponse& frame) {
  if (frame.has_opened() == opened_ || (opened_ && frame.first_index() != received_) ||
      (frame.has_locator() && receiver_ == nullptr)) {
    return absl::DataLossError(absl::StrCat("The worker at ", address_,
                                            " sent a message that cannot follow element ",
                                            received_, ". Run the same release on both sides."));
  }
  if (!std::exchange(opened_, true)) {
    FL_RETURN_IF_ERROR(AcceptGreeting(frame.opened()));
    listener_.OnOpened(frame.opened());
    return absl::OkStatus();
  }
  FL_ASSIGN_OR_RETURN(const absl::Cord payload,
                      frame.has_locator() ? receiver_->Receive(frame.locator()) : frame.payload());
  FL_ASSIGN_OR_RETURN(std::vector<ReceivedElement> elements,
                      UnpackFrame(frame, payload, /*private_memory=*/frame.has_locator()));
  received_ += std::ssize(elements);
  listener_.OnFrame(frame, std::move(elements));
  return absl::OkStatus();
}

absl::Status WorkerStream::AcceptGreeting(const wire::StreamResponse::Opened& opened) {
  std::string refusal = opened.transport_refusal();
  if (refusal.empty()) {
    const absl::Status accepted = receiver_->OnGreeting(opened.transport_greeting());
    if (accepted.ok()) return accepted;
    refusal = accepted.ToString();
  }
  receiver_.reset();
  if (context_.options.transport == kAutoTransport) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("The transport '", transport_,
                                                    "' does not work with the worker at ", address_,
                                                    " (", refusal, "). Choose 'auto'."));
}

void WorkerStream::End(const absl::Status& status) {
  if (absl::IsUnimplemented(status) && context_.options.transport != kAutoTransport) {
    listener_.OnEnded(absl::FailedPreconditionError(
        absl::StrCat("The worker at ", address_, " has no transport '", transport_,
                     "'; it may be TensorFlow's. Choose 'auto' or 'unary'. ", status.message())));
  } else {
    listener_.OnEnded(status);
  }
}

void WorkerStream::AwaitTick() {
  tick_ = context_.loop().StartTimer(kTick, [this] {
    AwaitTick();
    listener_.OnTick();
  });
}

}  // namespace feedline
