#pragma once

#include <functional>
#include <map>
#include <stop_token>

#include "services/worker/streams/element_reply.h"
#include "services/worker/streams/stream_server.h"

namespace feedline {

// Serves streams from a feed that chooses each reader's elements itself, which is the round-robin
// feed or the cache. It asks that feed as a GetElement call would: once for each round that a
// consumer names, or else whenever a reader has room. Readers give nothing back, since no element
// belongs to just one of them.
class FeedStreamServer final : public StreamServer {
 public:
  // The reply must come on the task's loop, in a later turn.
  using Ask = std::function<void(const wire::GetElementRequest&, ElementReply)>;

  FeedStreamServer(TaskContext context, Ask ask, bool in_rounds)
      : StreamServer(std::move(context)), ask_(std::move(ask)), in_rounds_(in_rounds) {}

 private:
  void OnRequest(Reader& reader, const wire::StreamRequest& request, size_t released) override;
  void OnLeaving(Reader& reader) override;
  void OnOverdue(Reader& reader) override { Dismiss(reader, absl::CancelledError()); }
  void OnClosed(const absl::Status& status) override;

  void AskIfRoom(Reader& reader);
  void AskFor(const Reader& reader, const wire::GetElementRequest& request);
  void OnAnswer(Reader& reader, ElementReply::Outcome outcome);

  const Ask ask_;
  const bool in_rounds_;
  // The question that is under way for each reader.
  std::map<ReaderId, std::stop_source> asking_;
};

}  // namespace feedline
