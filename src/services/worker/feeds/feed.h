#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "feedline/service.h"
#include "feedline/wire/worker.pb.h"
#include "services/worker/streams/reader_connection.h"
#include "services/worker/streams/task_context.h"
#include "services/worker/task/task_supervisor.h"

namespace feedline {

using ElementCall = Call<wire::GetElementResponse>;

// How long a request that allows a skip waits first. Stock trainers ask again without a pause, but
// may have no other thread with which to read from other workers.
inline constexpr absl::Duration kSkipDelay = absl::Milliseconds(2);

void SendElement(const EncodedElement& element, ElementCall call, TaskMeter& meter);
void SendEndOfSequence(ElementCall call);
void SendSkip(ElementCall call);

// Decides which of a producer's elements answers which request. Thread-safe; nothing here blocks.
class Feed {
 public:
  virtual ~Feed() = default;

  virtual void Read(const wire::GetElementRequest& request, ElementCall call) = 0;

  // Takes a stream whose first request was `open`.
  virtual void Subscribe(std::shared_ptr<ReaderConnection> connection,
                         wire::StreamRequest open) = 0;

  // Whether the producer's last element may be out, and yet not have reached a trainer.
  virtual bool awaits_acknowledgement() const { return false; }

  // The producer has been cancelled. Fails whatever waits here, and not there, with `reason`.
  virtual void Cancel(const absl::Status& reason) = 0;
};

// Each element goes to exactly one request. The end is reported before any reader is told of it.
std::shared_ptr<Feed> MakeFirstComeFeed(TaskContext context,
                                        std::shared_ptr<TaskSupervisor> supervisor);

// Each round gives one element to each consumer, once all of them have asked.
std::shared_ptr<Feed> MakeRoundRobinFeed(TaskContext context, int64_t num_consumers);

// Each trainer reads on through a window of recent elements, which they all share.
std::shared_ptr<Feed> MakeCacheFeed(TaskContext context);

}  // namespace feedline
