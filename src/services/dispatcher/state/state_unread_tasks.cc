// The part of DispatcherState that keeps a worker which sends heartbeats, but which trainers cannot
// dial, from holding an epoch open for ever.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "services/dispatcher/state/dispatcher_state.h"

namespace feedline {
namespace {

// How long after another task's end an unread one is withdrawn. If the splits have not run out, as
// with `take`, a trainer that is only slow would still get elements from it.
constexpr absl::Duration kPatienceWithNoSplitsLeft = absl::Seconds(1);
constexpr absl::Duration kPatienceWithSplitsLeft = absl::Seconds(30);
// How long an epoch is read before a task that is not becomes suspect.
constexpr absl::Duration kUnreadTooLong = absl::Seconds(5);
// Tasks also go unread by design, as those of a COLOCATED worker do.
constexpr absl::Duration kPauseAfterGoodProbe = absl::Minutes(1);
constexpr int kFailuresIfUnreachable = 2;

}  // namespace

void DispatcherState::OnTaskUnread(int64_t task_id, absl::Time now) {
  const Task& task = tasks_.at(task_id);
  Epoch& epoch = *task.epoch;
  Worker& worker = *task.worker;
  if (epoch.job->coordinated() || !epoch.record.read() || worker.absent()) return;

  // A task that has taken no split holds nothing, so the epoch is whole without it.
  if (epoch.splits != nullptr && epoch.record.some_task_ended() &&
      !epoch.splits->HasDealtWith(task_id)) {
    epoch.first_task_ended = std::min(epoch.first_task_ended, now);
    const absl::Duration patience =
        epoch.record.some_task_ran_dry() ? kPatienceWithNoSplitsLeft : kPatienceWithSplitsLeft;
    if (now - epoch.first_task_ended < patience) return;
    context_.effects.warnings.push_back(absl::StrCat(
        "No trainer has read from worker ", worker.address(), " in ", epoch.Name(),
        ", which goes on without it. Nothing is lost. Check that trainers can dial that address"));
    EraseTask(task_id, now);
    CheckForEnd(epoch, now);
    return;
  }

  epoch.first_heartbeat = std::min(epoch.first_heartbeat, now);
  if (now - epoch.first_heartbeat < kUnreadTooLong) return;
  if (worker.reach.failures > 0 || now - worker.reach.last_probe > kPauseAfterGoodProbe)
    worker.reach.probe_wanted = true;

  const auto is_stuck = [this](int64_t id) {
    const Task& other = tasks_.at(id);
    return !other.unfinished() ||
           (other.unread && other.worker->reach.failures >= kFailuresIfUnreachable);
  };
  if (!epoch.failure.ok() || !is_stuck(task_id) || !std::ranges::all_of(epoch.tasks, is_stuck))
    return;
  const std::string problem = absl::StrCat(
      "Worker ", worker.address(),
      " sends heartbeats, but neither the trainers nor the dispatcher ",
      "can reach it at that address (", worker.reach.last_error, "), so ", epoch.Name(),
      " cannot end. Correct its worker_address or the firewall, or stop that worker");
  context_.effects.warnings.push_back(problem);
  NotifyClients(epoch);
  epoch.failure = absl::FailedPreconditionError(absl::StrCat(problem, "."));
}

void DispatcherState::OnReachProbed(Worker& worker, const absl::Status& outcome, absl::Time now) {
  const int failures =
      outcome.ok() ? 0 : std::min(worker.reach.failures + 1, kFailuresIfUnreachable);
  worker.reach = {
      .last_probe = now, .failures = failures, .last_error = std::string(outcome.message())};
}

}  // namespace feedline
