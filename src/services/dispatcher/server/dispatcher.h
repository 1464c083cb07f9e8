#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "absl/time/time.h"
#include "feedline/dispatcher.h"
#include "feedline/environment.h"
#include "feedline/service.h"
#include "services/admin/admin.h"
#include "services/cluster/rendezvous.h"
#include "services/dispatcher/effects/control.h"
#include "services/dispatcher/effects/source_builder.h"
#include "services/dispatcher/effects/task_pusher.h"
#include "services/dispatcher/effects/worker_watch.h"
#include "services/dispatcher/handlers/attendance.h"
#include "services/dispatcher/handlers/dataset_server.h"
#include "services/dispatcher/handlers/epoch_starter.h"
#include "services/dispatcher/handlers/held_heartbeats.h"
#include "services/dispatcher/handlers/lifelines.h"
#include "services/dispatcher/handlers/removal_barrier.h"
#include "services/dispatcher/handlers/split_server.h"
#include "services/dispatcher/handlers/waiting_room.h"
#include "services/profiler/profiler.h"
#include "services/snapshot/coordinator/snapshot_manager.h"

namespace feedline {

// The dispatcher's handlers. They carry requests to the control loop, which owns the state, and
// carry out the effects. Public methods are thread-safe.
class Dispatcher {
 public:
  struct LoadedState {
    std::unique_ptr<DispatcherState> state;
    // Null without a journal.
    std::unique_ptr<Store> store;
    Records cluster;
    Records snapshots;
  };

  // Makes a fresh state, or restores the one in the work_dir. Blocks. `config` is valid.
  static absl::StatusOr<LoadedState> Load(const DispatcherConfig& config, const Clock& clock);

  // Adds its methods to `service`. `environment` is complete. `on_idle_exit` must not block.
  Dispatcher(const DispatcherConfig& config, const Environment& environment, LoadedState loaded,
             Service& service, std::function<void()> on_idle_exit);

  int num_workers() const { return num_workers_; }

  // Starts the dispatcher's own work. Call it once the server is listening at `address`.
  absl::Status Start(const std::string& address);
  std::string http_url() const { return admin_.http_url(); }

  // The two halves of stopping, before and after the gRPC server. Both must be called.
  void CancelWaits();
  void StopThreads();

 private:
  void AddCatalogHandlers(Service& service);
  void AddTrainerHandlers(Service& service);
  void AddWorkerHandlers(Service& service);
  // Serves `method` on the control loop. `answer` maps the request to a response or an error.
  template <typename Request, typename Response, typename Answer>
  void HandleOnLoop(Service& service, Method<Request, Response> method, Answer answer);
  absl::Status WhyNotServe() const;
  void ScheduleHousekeeping();
  void ApplyEffects();
  Survey TakeSurvey(bool watched);

  DispatcherState& state() const { return *control_.state; }

  const wire::DeploymentMode deployment_mode_;
  const absl::Duration housekeeping_interval_;
  Control control_;
  DatasetServer datasets_;
  SourceBuilder builder_;
  SplitServer splits_;
  TaskPusher pusher_;
  EpochStarter starter_;
  HeldHeartbeats heartbeats_;
  RemovalBarrier removals_;
  Attendance attendance_;
  WaitingRoom waiting_room_;
  Rendezvous rendezvous_;
  SnapshotManager snapshots_;
  WorkerWatch watch_;
  Lifelines lifelines_;
  Admin admin_;
  Profiler profiler_;
  bool stopping_ = false;
  std::atomic<int> num_workers_ = 0;
};

}  // namespace feedline
