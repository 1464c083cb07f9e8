#pragma once

#include <memory>
#include <vector>

#include "services/admin/methods.h"
#include "support/gated_engine.h"
#include "support/test_cluster.h"

namespace feedline {

// Real servers on a fake clock, and their status.
class WatchedClusterTest : public testing::Test {
 protected:
  wire::ClusterStatus Status() {
    return Must(AdvanceUntilReady(clock_, absl::Milliseconds(1),
                                  cluster_.client().Start(methods::kGetStatus)));
  }

  // Lets time pass until the newest job has that verdict.
  wire::JobStatus AwaitVerdict(wire::Verdict::Kind kind,
                               absl::Duration step = absl::Milliseconds(200)) {
    wire::JobStatus newest;
    EXPECT_TRUE(Eventually([&] {
      clock_.Advance(step);
      ShowTrainersAreAlive();
      const wire::ClusterStatus status = Status();
      for (const wire::JobStatus& job : status.jobs()) {
        if (job.id() >= newest.id()) newest = job;
      }
      return newest.verdict().kind() == kind;
    })) << newest.DebugString();
    return newest;
  }

  TaskReader FirstTaskOf(const wire::IterationClientId& client) {
    readers_.push_back(client.iteration_client_id());
    return TaskReader(cluster_.Poll(client).task_info(0));
  }

  // The dispatcher may hold a heartbeat, and refuses that of a client that has been released.
  void ShowTrainersAreAlive() {
    for (const int64_t id : readers_) {
      wire::ClientHeartbeatRequest request;
      request.set_iteration_client_id(id);
      AdvanceUntilReady(clock_, absl::Milliseconds(1),
                        cluster_.client().Start(methods::kClientHeartbeat, request))
          .IgnoreError();
    }
  }

  std::vector<int64_t> readers_;
  FakeClock clock_;
  const std::shared_ptr<GatedEngine> engine_ = std::make_shared<GatedEngine>();
  // The clock can outrun real heartbeats.
  TestCluster cluster_{{.engine = engine_, .clock = &clock_}, {.client_timeout_ms = 1'000'000'000}};
};

}  // namespace feedline
