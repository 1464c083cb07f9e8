#pragma once

#include <future>

#include "feedline/rpc_client.h"
#include "feedline/wire/stream.pb.h"
#include "support/next_message.h"
#include "transfer/methods.h"

namespace feedline {

// A call to a worker's ReadTask, one message at a time.
class ScriptedStream {
 public:
  explicit ScriptedStream(const Channel& channel)
      : stream_(OpenStream(channel, methods::kReadTask)) {}

  void Say(const wire::StreamRequest& request) { stream_.requests.Write(request); }

  // After DEADLINE_EXCEEDED, the next call waits for the same message.
  absl::StatusOr<wire::StreamResponse> Hear(absl::Duration patience = absl::Minutes(1)) {
    if (!next_.valid()) next_ = NextOf(stream_.responses);
    if (next_.wait_for(absl::ToChronoMicroseconds(patience)) != std::future_status::ready)
      return absl::DeadlineExceededError("The worker has said nothing.");
    return next_.get();
  }

 private:
  OutboundStream<wire::StreamRequest, wire::StreamResponse> stream_;
  std::future<absl::StatusOr<wire::StreamResponse>> next_;
};

}  // namespace feedline
