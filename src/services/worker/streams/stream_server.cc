#include "services/worker/streams/stream_server.h"

#include <utility>

#include "reactor/macros.h"
#include "services/common/limits.h"
#include "transfer/encoding/frame.h"

namespace feedline {

void StreamServer::Accept(std::shared_ptr<ReaderStream> stream, wire::StreamRequest open) {
  context_.loop->Post(
      [self = shared_from_this(), stream = std::move(stream), open = std::move(open)] {
        if (const absl::Status used = self->CheckForfeit(open); !used.ok()) {
          stream->End(used);
        } else if (self->closed_) {
          stream->End(self->ending_);
        } else if (const absl::Status admitted = self->Admit(stream, open); !admitted.ok()) {
          stream->End(admitted);
        }
      });
}

void StreamServer::Cancel(const absl::Status& reason) {
  context_.loop->Post([self = shared_from_this(), reason] { self->Close(reason); });
}

absl::Status StreamServer::Admit(const std::shared_ptr<ReaderStream>& stream,
                                 const wire::StreamRequest& request) {
  const wire::StreamRequest::Open& open = request.open();
  auto found = readers_.find(open.reader_id());
  const bool resumed = found != readers_.end();
  if (!resumed) {
    if (readers_.size() >= limits::kParkedCalls)
      return limits::Busy(limits::kParkedCalls, "readers of one task");
    auto subscription =
        std::make_shared<Subscription>(context_.loop, context_.source->meter(), open.received(),
                                       limits::ReaderShare(context_.budget->limit()),
                                       deals_labels() ? context_.reporter : nullptr);
    found = readers_
                .emplace(open.reader_id(),
                         Reader{open.reader_id(), open.trainer_id(), std::move(subscription)})
                .first;
  }
  Reader& reader = found->second;
  // This cannot fail for a new reader, whose count starts where it says.
  FL_RETURN_IF_ERROR(reader.subscription->Attach(stream, open.received()));
  reader.patience = {};
  if (resumed) OnReconnected(reader);
  stream->Greet(open, resumed);
  reader.subscription->Flush();
  Hear(reader, request);
  return absl::OkStatus();
}

void StreamServer::Hear(Reader& reader, const absl::StatusOr<wire::StreamRequest>& request) {
  const absl::StatusOr<size_t> released =
      request.ok() ? reader.subscription->Apply(*request) : request.status();
  if (!released.ok()) {
    Disconnect(reader, released.status());
  } else if (request->gives_back()) {
    OnRequest(reader, *request, *released);
    Dismiss(reader, absl::OkStatus());
  } else {
    Listen(reader);
    OnRequest(reader, *request, *released);
  }
  AfterEvent();
}

void StreamServer::Listen(const Reader& reader) {
  ReaderStream& stream = *reader.subscription->stream();
  stream.Listen([weak = weak_from_this(), id = reader.id,
                 source = stream.weak_from_this()](absl::StatusOr<wire::StreamRequest> request) {
    const auto self = weak.lock();
    if (self == nullptr) return;
    self->context_.loop->Post([self, id, source, request = std::move(request)] {
      const auto found = self->readers_.find(id);
      const auto alive = source.lock();
      if (found != self->readers_.end() && alive != nullptr &&
          found->second.subscription->stream() == alive.get())
        self->Hear(found->second, request);
    });
  });
}

void StreamServer::Disconnect(Reader& reader, const absl::Status& status) {
  if (reader.subscription->held() == 0) {
    Dismiss(reader, status);
    return;
  }
  reader.subscription->Detach(status);
  StartPatience(reader);
}

void StreamServer::Dismiss(Reader& reader, const absl::Status& status) {
  reader.subscription->Detach(status);
  OnLeaving(reader);
  readers_.erase(readers_.find(reader.id));
}

void StreamServer::Forfeit(Reader& reader) {
  if (forfeits_.size() == limits::kParkedCalls) forfeits_.erase(forfeits_.begin());
  forfeits_[reader.id] = reader.subscription->acknowledged();
  Dismiss(reader, absl::AbortedError("The reader was silent, and its elements went to others."));
}

absl::Status StreamServer::CheckForfeit(const wire::StreamRequest& request) {
  const auto forfeit = forfeits_.find(request.open().reader_id());
  if (forfeit == forfeits_.end()) return absl::OkStatus();
  // The entry stays, since the error may be lost with its connection.
  if (const int64_t used = request.acknowledged() - forfeit->second; used > 0)
    return ForfeitError(used);
  forfeits_.erase(forfeit);
  return absl::OkStatus();
}

void StreamServer::StartPatience(Reader& reader) {
  reader.patience = context_.loop->StartTimer(kResumePatience, [this, &reader] {
    OnOverdue(reader);
    AfterEvent();
  });
}

void StreamServer::Close(const absl::Status& status) {
  if (std::exchange(closed_, true)) return;
  ending_ = status;
  for (auto& [id, reader] : std::exchange(readers_, {})) reader.subscription->Detach(status);
  OnClosed(status);
}

}  // namespace feedline
