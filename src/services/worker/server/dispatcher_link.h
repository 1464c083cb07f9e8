#pragma once

#include <atomic>
#include <cstdint>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "feedline/wire/cluster.pb.h"
#include "feedline/wire/dispatcher.pb.h"
#include "reactor/access/gate.h"
#include "services/worker/runtime/runtime.h"
#include "services/worker/server/reporter.h"
#include "services/worker/server/snapshot_writers.h"
#include "services/worker/task/task_table.h"

namespace feedline {

// Makes a worker's own calls to the dispatcher: registering, heartbeats and leaving. None of them
// waits for a pipeline. Thread-safe. It must outlive the runtime's client and loops.
class DispatcherLink {
 public:
  DispatcherLink(WorkerRuntime& runtime, TaskTable& tasks, SnapshotWriters& snapshots,
                 Reporter& reporter, Gate& gate, std::vector<std::string> tags,
                 absl::Duration heartbeat_interval);

  // Blocks until the dispatcher has answered, or `stop` is signalled, and gives its allow_from to
  // the gate.
  absl::Status Greet(const std::stop_token& stop);

  // After Greet. Blocks until the dispatcher has accepted this worker as `address`, or refused it,
  // or `stop` is signalled. Heartbeats then go on by themselves.
  absl::Status Register(const std::string& address, const std::stop_token& stop);

  // Brings the next regular heartbeat forward, to now or to the end of the one under way.
  void HeartbeatSoon();

  // One attempt, beside the regular ones.
  void SendExtraHeartbeat();

  // Ends the heartbeats with one that deregisters the worker. Blocks for a few seconds at most.
  void Leave(const std::stop_token& stop);

  void StopHeartbeats() { stopped_.request_stop(); }

 private:
  CallOptions UntilDelivered(std::stop_token cancel);
  absl::Status Inherit(const absl::StatusOr<wire::ClusterDescription>& cluster);
  void InheritAgainIfDue();
  wire::WorkerHeartbeatRequest DescribeWorker() const;
  // `wanted_ms` is the dispatcher's next_heartbeat_ms.
  void ScheduleHeartbeat(int64_t wanted_ms);
  void SendHeartbeat();
  void Apply(wire::WorkerHeartbeatResponse response);

  WorkerRuntime& runtime_;
  TaskTable& tasks_;
  SnapshotWriters& snapshots_;
  Reporter& reporter_;
  Gate& gate_;
  const absl::Duration heartbeat_interval_;
  // What every heartbeat repeats. Constant once Register has opened the task table.
  wire::WorkerHeartbeatRequest identity_;
  std::stop_source stopped_;
  // Constant after Greet.
  std::vector<Subnet> dispatcher_machine_;
  // Whether the dispatcher has been unreachable. It may then have restarted with another
  // allow_from.
  std::atomic<bool> dispatcher_was_away_ = false;

  // These belong to the control loop.
  EventLoop::Timer next_heartbeat_;
  absl::Time next_inheritance_ = absl::InfinitePast();
  bool pausing_ = false;
  bool hurried_ = false;
};

}  // namespace feedline
