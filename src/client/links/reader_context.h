#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "absl/strings/str_cat.h"
#include "client/delivery/inbox.h"
#include "client/runtime/client_runtime.h"
#include "feedline/client.h"
#include "feedline/stored/reader_state.pb.h"
#include "reactor/access/route.h"

namespace feedline {

// ReadOptions::recounts and epoch travel as one number, which names the epoch within its job.
inline constexpr int64_t kEpochsInACount = int64_t{1} << 32U;

// What a reader's links tell the load tester. They call on the client's loop.
struct LinkWatcher {
  // Elements have come in one reply or frame, and the trainer can take them next.
  std::function<void(const std::string& worker, size_t elements)> on_arrival;
  std::function<void(const absl::Status&)> on_retry;
};

// The options and objects that all parts of one reader share. It outlives those parts.
struct ReaderContext {
  EventLoop& loop() const { return *runtime.loop(); }

  ClientRuntime& runtime;
  Inbox& inbox;
  const ReadOptions options;
  const LinkWatcher watcher;
  // The state that it resumes, if any.
  const stored::ReaderState start;
};

// The id of one task, and the way to its worker.
struct TaskRoute {
  // While the task is not listed, its worker may be gone for good, so this drops the connection. It
  // reconnects if the task is listed again.
  void SetListed(bool listed, ClientRuntime& runtime) {
    if (listed != (channel != nullptr)) channel = listed ? runtime.WorkerChannel(address) : nullptr;
  }
  bool connected() const { return channel != nullptr && channel->connected(); }

  int64_t task_id = 0;
  std::string address;
  Channel channel;
  // Whether records would be lost with this worker without the dispatcher saying so. The link must
  // then report the loss itself.
  bool unguarded = false;
};

// Gives an unguarded task a channel that stays closed after a fault, until its link calls again.
inline TaskRoute Unshared(TaskRoute task, const ClientRuntime& runtime) {
  if (task.unguarded) task.channel = runtime.UnsharedChannel(task.address);
  return task;
}

// Returns the error for an unguarded task whose worker went away before the task's end.
inline absl::Status VanishedError(const TaskRoute& task) {
  return absl::DataLossError(absl::StrCat(
      "The worker at ", task.address,
      " stopped, restarted or was cut off before its task had ended, so records of this epoch may "
      "be lost. TensorFlow's dispatcher cannot have them redone. Read a new epoch, and use "
      "Feedline's dispatcher and workers to go on through such faults."));
}

}  // namespace feedline
