#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "services/worker/runtime/cache_allowance.h"
#include "services/worker/streams/element_reply.h"
#include "services/worker/streams/reader_stream.h"
#include "services/worker/streams/task_context.h"

namespace feedline {

// Decides which of a source's elements answers which request. Thread-safe; nothing here blocks.
class Feed {
 public:
  virtual ~Feed() = default;

  virtual void Read(const wire::GetElementRequest& request, ElementCall call) = 0;

  // Takes a stream whose first request was `open`.
  virtual void Subscribe(std::shared_ptr<ReaderStream> stream, wire::StreamRequest open) = 0;

  // Whether elements that have left the queue may not have reached a trainer yet. Call it only on
  // the task's loop.
  virtual bool awaits_acknowledgement() const { return false; }

  // Fails the requests that wait in the feed with `reason`. Call it after cancelling the source.
  virtual void Cancel(const absl::Status& reason) = 0;
};

// Each element goes to exactly one request. `on_delivered` is as for FirstComeStreamServer.
std::shared_ptr<Feed> MakeFirstComeFeed(TaskContext context, Callback on_delivered);

// Each round gives one element to each consumer, once all of them have asked.
std::shared_ptr<Feed> MakeRoundRobinFeed(TaskContext context, int64_t num_consumers);

// Returns the feed of a cross-trainer cache. All trainers read through one shared window of recent
// elements.
std::shared_ptr<Feed> MakeCacheFeed(TaskContext context, std::shared_ptr<CacheAllowance> allowance,
                                    size_t max_wire_bytes);

}  // namespace feedline
