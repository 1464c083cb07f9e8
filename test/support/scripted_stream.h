#pragma once

#include <future>
#include <utility>

#include "absl/log/absl_check.h"
#include "feedline/stream.h"
#include "feedline/wire/stream.pb.h"
#include "reactor/rpc/stream_ends.h"
#include "transfer/methods.h"

namespace feedline {

// A call to a worker's ReadTask, one message at a time.
class ScriptedStream {
 public:
  explicit ScriptedStream(const Channel& channel)
      : stream_(StreamEnds::Open(channel, methods::kReadTask)) {}

  void Say(const wire::StreamRequest& request) { stream_.Write(request.SerializeAsCord()); }

  // After DEADLINE_EXCEEDED, the next call waits for the same message.
  absl::StatusOr<wire::StreamResponse> Hear(absl::Duration patience = absl::Minutes(1)) {
    if (!next_.valid()) {
      std::promise<absl::StatusOr<absl::Cord>> promise;
      next_ = promise.get_future();
      stream_.Read([promise = std::move(promise)](absl::StatusOr<absl::Cord> bytes) mutable {
        promise.set_value(std::move(bytes));
      });
    }
    if (next_.wait_for(absl::ToChronoMicroseconds(patience)) != std::future_status::ready)
      return absl::DeadlineExceededError("The worker has said nothing.");
    const absl::StatusOr<absl::Cord> bytes = next_.get();
    if (!bytes.ok()) return bytes.status();
    wire::StreamResponse response;
    ABSL_CHECK(response.ParseFromString(*bytes));
    return response;
  }

 private:
  Stream stream_;
  std::future<absl::StatusOr<absl::Cord>> next_;
};

}  // namespace feedline
