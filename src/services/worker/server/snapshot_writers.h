#pragma once

#include <functional>
#include <memory>
#include <string>

#include "feedline/service.h"
#include "feedline/wire/dispatcher.pb.h"
#include "feedline/worker.h"
#include "services/worker/runtime/runtime.h"

namespace feedline {

// The snapshot streams that a worker is writing. Thread-safe; nothing here blocks.
class SnapshotWriters {
 public:
  // Adds its methods to `service`. `heartbeat_soon` is safe to call until Close.
  SnapshotWriters(std::shared_ptr<WorkerRuntime> runtime, Service& service,
                  const WorkerConfig& config, std::function<void()> heartbeat_soon);

  // Comes before the first heartbeat.
  void Open(const std::string& address);

  // Add their part to a heartbeat, and act on its answer. Heartbeats may overlap during a drain.
  void Describe(wire::WorkerHeartbeatRequest& request) const;
  void Apply(const wire::WorkerHeartbeatResponse& response);

  // Asks the writers to commit what they have and stop. A drain waits until they are idle.
  void Drain();
  bool idle() const;

  // Cancels the writers, and starts no more.
  void Close();

 private:
  // Shared with the writers' jobs, since one that is stuck outlives the server.
  struct State;
  const std::shared_ptr<State> state_;
};

}  // namespace feedline
