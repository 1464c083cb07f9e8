#include "services/worker/streams/feed_stream_server.h"

#include <utility>

#include "feedline/rpc_client.h"

namespace feedline {

void FeedStreamServer::OnRequest(Reader& reader, const wire::StreamRequest& request,
                                 size_t /*released*/) {
  if (request.gives_back()) return;
  if (!in_rounds_) {
    AskIfRoom(reader);
  } else if (request.has_round() &&
             (asking_.contains(reader.id) || reader.subscription->held() > 0)) {
    Dismiss(reader, absl::InvalidArgumentError(
                        "The reader asked for a round before it had acknowledged the last."));
  } else if (request.has_round()) {
    AskFor(reader, request.round());
  }
}

void FeedStreamServer::OnLeaving(Reader& reader) {
  if (const auto question = asking_.extract(reader.id)) question.mapped().request_stop();
}

void FeedStreamServer::OnClosed(const absl::Status& /*status*/) {
  for (auto& [id, question] : std::exchange(asking_, {})) question.request_stop();
}

void FeedStreamServer::AskIfRoom(Reader& reader) {
  if (asking_.contains(reader.id) || !reader.subscription->has_room()) return;
  wire::GetElementRequest request;
  request.set_trainer_id(reader.trainer_id);
  AskFor(reader, request);
}

void FeedStreamServer::AskFor(const Reader& reader, const wire::GetElementRequest& request) {
  const std::stop_token cancel = asking_[reader.id].get_token();
  ask_(request, ElementReply(cancel, [this, weak = weak_from_this(), cancel,
                                      id = reader.id](ElementReply::Outcome outcome) {
         const auto alive = weak.lock();
         if (alive != nullptr && !cancel.stop_requested())
           OnAnswer(readers().at(id), std::move(outcome));
       }));
}

void FeedStreamServer::OnAnswer(Reader& reader, ElementReply::Outcome outcome) {
  asking_.erase(reader.id);
  if (IsRetryable(outcome.status())) {
    Disconnect(reader, outcome.status());
    return;
  }
  if (!outcome.ok()) {
    reader.subscription->Deal({outcome.status()});
  } else if (std::optional<EncodedElement>& element = *outcome; element.has_value()) {
    reader.subscription->Deal({*std::move(element)});
  } else {
    reader.subscription->Skip();
  }
  reader.subscription->Flush();
  if (!in_rounds_) AskIfRoom(reader);
}

}  // namespace feedline
