#include "services/dispatcher/effects/worker_watch.h"

#include <atomic>
#include <memory>

#include "absl/log/absl_log.h"
#include "transfer/methods.h"

namespace feedline {

void WorkerWatch::Close() {
  // First, since a cancelled probe would count as a failed one.
  control_.loop().RunAndWait([this] { closed_ = true; });
  client_.Close();
}

void WorkerWatch::Tick() {
  if (closed_) return;
  control_.loop().PostAfter(kTickInterval, [this] { Tick(); });
  CatchUp();
}

void WorkerWatch::CatchUp() {
  // Heartbeats are being refused. The state takes the gap between ticks for a pause.
  if (!control_.journal.health().ok()) return;
  for (const std::string& address : control_.state->Tick(control_.Now())) Probe(address);
  control_.apply_effects();
  if (exit_when_idle_ == absl::InfiniteDuration() || dismissing_) return;
  if (busy_()) last_busy_ = control_.Now();
  if (control_.Now() - last_busy_ >= exit_when_idle_ &&
      control_.state->IdleTime(control_.Now()) >= exit_when_idle_)
    DismissWorkers();
}

// Over a new connection, since an old one may be dead without knowing it.
void WorkerWatch::Probe(const std::string& address) {
  client_.Send(credentials_.Connect(address), methods::kGetWorkerTasks, {},
               {.attempt_timeout = kProbeTimeout},
               [this, address](const absl::StatusOr<wire::GetWorkerTasksResponse>& result) {
                 control_.loop().Post([this, address, outcome = result.status()] {
                   if (closed_) return;
                   control_.state->OnProbed(address, outcome, control_.Now());
                   control_.apply_effects();
                 });
               });
}

void WorkerWatch::DismissWorkers() {
  dismissing_ = true;
  ABSL_LOG(INFO) << "Exiting, since no trainer has been here for " << exit_when_idle_;
  // One more than the calls under way, until all have been sent.
  const auto unanswered = std::make_shared<std::atomic<int>>(1);
  const auto count_down = [this, unanswered] {
    if (--*unanswered == 0) on_dismissed_();
  };
  for (const auto& [address, worker] : control_.state->workers().all()) {
    if (worker.absent()) continue;
    ++*unanswered;
    wire::DismissRequest request;
    request.set_worker_uid(worker.uid());
    client_.Send(credentials_.Connect(address), methods::kDismiss, request,
                 {.attempt_timeout = kProbeTimeout, .retry_for = kProbeTimeout},
                 [count_down, address](const absl::StatusOr<wire::Empty>& result) {
                   ABSL_LOG_IF(WARNING, !result.ok())
                       << "Worker " << address
                       << " may keep running, since it is TensorFlow's or cannot be reached: "
                       << result.status();
                   count_down();
                 });
  }
  count_down();
}

}  // namespace feedline
