// The part of DispatcherState that follows workers as they join, restart, drain and die.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/dispatcher/state/dispatcher_state.h"

namespace feedline {
namespace {

using Heartbeat = wire::WorkerHeartbeatRequest;

// A heartbeat that set out before a task was pushed arrives within this time.
constexpr absl::Duration kPushRace = absl::Seconds(2);
// One from a worker that has since restarted arrives within this time. After it, the restarted
// worker's clock must have been set back.
constexpr absl::Duration kLongestDelay = absl::Seconds(10);

// A Feedline worker's uid is the time at which it started.
bool IsFromEarlierRun(const Heartbeat& request, const Worker& worker, absl::Time now) {
  return request.is_feedline() && request.worker_uid() < worker.uid() &&
         worker.record.is_feedline() && now - worker.pulse.last_heartbeat() < kLongestDelay;
}

// For a walk during which tasks, and whole epochs, may go.
std::vector<int64_t> CopyOf(const absl::btree_set<int64_t>& ids) {
  return {ids.begin(), ids.end()};
}

}  // namespace

absl::StatusOr<wire::WorkerHeartbeatResponse> DispatcherState::WorkerHeartbeat(
    const Heartbeat& request, absl::Time now) {
  const Worker* known = workers_.Find(request.worker_address());
  if (known != nullptr && IsFromEarlierRun(request, *known, now)) {
    return absl::UnavailableError(absl::StrCat("A worker that started later has the address ",
                                               request.worker_address(),
                                               ". Give each worker its own worker_address."));
  }
  const bool is_new = known == nullptr;
  if (is_new && tasks_.size() + epochs_.size() > limits::kTasks)
    return limits::Busy(limits::kTasks, "tasks");
  FL_ASSIGN_OR_RETURN(const WorkerTable::Registration registration, workers_.Admit(request));
  Worker& worker = *registration.worker;
  const TaskIds held(request.current_tasks().begin(), request.current_tasks().end());
  UpdatePresence(worker, request, is_new, now);
  if (registration.replaced != nullptr) HandOverShards(*registration.replaced, worker, now);
  if (worker.takes_tasks() && std::exchange(worker.may_need_tasks, false))
    AddMissingTasks(worker, held);

  for (const auto& active : request.active_tasks()) {
    if (!worker.unfinished_tasks.contains(active.task_id())) continue;
    Task& task = tasks_.at(active.task_id());
    task.element_ns = active.processing_time_nsec();
    task.unread = active.unread();
    if (task.unread) OnTaskUnread(active.task_id(), now);
  }
  wire::WorkerHeartbeatResponse response;
  size_t inline_budget = limits::kInlineGraphBytes;
  for (const int64_t id : CopyOf(worker.unfinished_tasks)) {
    if (held.contains(id) || !worker.unfinished_tasks.contains(id)) continue;
    if (worker.takes_tasks()) {
      // A stock worker shows that it has restarted only by lacking its tasks.
      const bool lost_it = !request.is_feedline() && now - tasks_.at(id).created > kPushRace;
      if (lost_it) CountLoss(id, "may have restarted");
      *response.add_new_tasks() =
          DescribeTask(lost_it ? Reissue(id, worker, now) : id, inline_budget);
    } else if (request.intent() == Heartbeat::DRAIN) {
      AbandonTask(id, now);
    }
  }
  for (const int64_t id : request.current_tasks()) {
    if (!worker.unfinished_tasks.contains(id)) {
      response.add_tasks_to_delete(id);
    } else if (const Epoch& epoch = *tasks_.at(id).epoch;
               epoch.job->dynamic() && epoch.record.some_task_ended()) {
      response.add_tasks_near_end(id);
    }
  }
  // A large cluster keeps its pace, so that looking at it does not load it.
  if (watched(now))
    response.set_next_heartbeat_ms(
        std::max<int64_t>(1000, 2 * static_cast<int64_t>(workers_.present())));
  return response;
}

wire::GetWorkersResponse DispatcherState::GetWorkers() const {
  wire::GetWorkersResponse response;
  for (const auto& [address, worker] : workers_.all()) {
    if (!worker.absent()) response.add_workers()->set_address(address);
  }
  return response;
}

std::vector<std::string> DispatcherState::Tick(absl::Time now) {
  NoticePause(now);
  std::vector<std::string> suspects;
  for (auto& [address, worker] : workers_.all()) {
    const bool due = IsOverdue(worker, now) || worker.reach.probe_wanted;
    if (due && !std::exchange(worker.pulse.probing, true)) suspects.push_back(address);
  }
  return suspects;
}

void DispatcherState::OnProbed(const std::string& address, const absl::Status& outcome,
                               absl::Time now) {
  NoticePause(now);
  Worker* worker = workers_.Find(address);
  if (worker == nullptr || !std::exchange(worker->pulse.probing, false)) return;
  if (worker->reach.probe_wanted) OnReachProbed(*worker, outcome, now);
  if (!IsOverdue(*worker, now)) return;
  const std::string silence =
      absl::FormatDuration(absl::Trunc(now - worker->pulse.last_sign(), absl::Seconds(1)));
  worker->pulse.OnSign(now);
  if (outcome.ok()) {
    context_.effects.log.push_back(absl::StrCat("Worker ", address, " has sent no heartbeat for ",
                                                silence, ", but answers a probe"));
    return;
  }
  context_.effects.warnings.push_back(
      absl::StrCat("Worker ", address, " is presumed dead: it was silent for ", silence,
                   " and failed a probe (", outcome.message(),
                   "). If its host is frozen or cut off, a stock trainer with a call in flight to "
                   "it waits until that connection closes"));
  SetPresence(*worker, stored::Worker::PRESUMED_DEAD);
  GiveUpTasks(*worker, /*may_return=*/true, now);
}

bool DispatcherState::IsOverdue(const Worker& worker, absl::Time now) const {
  return !worker.absent() &&
         worker.pulse.IsOverdue(options_.worker_timeout,
                                absl::Milliseconds(worker.record.heartbeat_interval_ms()), now);
}

// Silence counts only while the dispatcher was there to hear.
void DispatcherState::NoticePause(absl::Time now) {
  if (now - std::exchange(last_tick_, now) <= kLongestTick) return;
  for (auto& [address, worker] : workers_.all()) {
    if (!worker.absent()) worker.pulse.OnSign(now);
  }
  for (auto& [id, client] : clients_) client.last_heard = std::max(client.last_heard, now);
  last_trainer_seen_ = now;
}

void DispatcherState::UpdatePresence(Worker& worker, const Heartbeat& request, bool is_new,
                                     absl::Time now) {
  const Worker::Presence before = worker.record.presence();
  const bool restarted = worker.uid() != request.worker_uid();
  // A heartbeat that was delayed must not undo a later one.
  if (before == stored::Worker::LEFT && !restarted) return;
  Worker::Presence after =
      before == stored::Worker::DRAINING && !restarted ? before : stored::Worker::PRESENT;
  if (request.intent() == Heartbeat::DRAIN) after = stored::Worker::DRAINING;
  if (request.intent() == Heartbeat::LEAVE) after = stored::Worker::LEFT;

  std::string_view news;
  if (restarted) {
    news = "restarted";
    SetPresence(worker, stored::Worker::LEFT);
    for (const int64_t id : CopyOf(worker.tasks)) {
      const auto found = tasks_.find(id);
      if (found == tasks_.end()) continue;
      if (found->second.epoch->job->dynamic() || !found->second.unfinished()) {
        GiveUpTask(id, /*may_return=*/false, now);
      } else {
        Reissue(id, worker, now);
      }
    }
    worker.pulse = {};
    worker.reach = {};
  } else if (before == stored::Worker::PRESUMED_DEAD) {
    news = is_new ? "registered" : "is back";
  }
  if (after != before && after == stored::Worker::DRAINING) news = "is draining";
  if (after == stored::Worker::LEFT) news = "has left";
  if (!news.empty())
    context_.effects.log.push_back(absl::StrCat("Worker ", worker.address(), " ", news));

  workers_.Describe(worker, request);
  worker.pulse.OnHeartbeat(now);
  SetPresence(worker, after);
  if (after == stored::Worker::LEFT) GiveUpTasks(worker, /*may_return=*/false, now);
}

void DispatcherState::SetPresence(Worker& worker, Worker::Presence presence) {
  if (presence == worker.record.presence()) return;
  const bool was_absent = worker.absent();
  workers_.SetPresence(worker, presence);
  worker.may_need_tasks = true;
  if (worker.absent() == was_absent) return;
  for (const int64_t id : worker.unfinished_tasks) {
    Epoch& epoch = *tasks_.at(id).epoch;
    epoch.suspended_tasks += was_absent ? -1 : 1;
    NotifyClients(epoch);
  }
}

void DispatcherState::GiveUpTasks(Worker& worker, bool may_return, absl::Time now) {
  for (const int64_t id : CopyOf(worker.tasks)) {
    if (worker.tasks.contains(id)) GiveUpTask(id, may_return, now);
  }
}

// A task that may return is only suspended, so that a worker wrongly presumed dead loses nothing.
void DispatcherState::GiveUpTask(int64_t task_id, bool may_return, absl::Time now) {
  const Task& task = tasks_.at(task_id);
  Epoch& epoch = *task.epoch;
  const Job& job = *epoch.job;
  if (!task.unfinished()) {
    // What remains of an unsharded or static task keeps it from being run again.
    if (job.dynamic()) {
      EraseTask(task_id, now);
    } else {
      SetStage(task_id, stored::Task::RETIRED);
      NotifyClients(epoch);
    }
    return;
  }
  CountLoss(task_id, may_return ? "is presumed dead" : "is gone");
  const bool reclaimable =
      job.dynamic() && task.worker->record.is_feedline() && !epoch.splits->MayHaveServed(task_id);
  if (job.coordinated()) {
    if (!may_return || !task.known_to_consumers()) AbandonTask(task_id, now);
  } else if (job.statically_sharded()) {
    WarnOfWaitingShard(task_id);
  } else if (reclaimable || !may_return) {
    AbandonTask(task_id, now);
  } else {
    CheckForEnd(epoch, now);
  }
}

void DispatcherState::HandOverShards(Worker& from, Worker& to, absl::Time now) {
  context_.effects.log.push_back(
      absl::StrCat("Worker ", to.address(), " takes the place of ", from.address()));
  for (const int64_t id : CopyOf(from.tasks)) {
    const Task task = tasks_.at(id);
    if (!task.epoch->job->statically_sharded() || task.epoch->job->coordinated()) continue;
    const int64_t successor = Reissue(id, to, now);
    if (!task.unfinished()) SetStage(successor, stored::Task::RETIRED);
  }
}

void DispatcherState::AddMissingTasks(Worker& worker, const TaskIds& held) {
  absl::flat_hash_set<const Epoch*> covered;
  for (const int64_t id : worker.tasks) covered.insert(tasks_.at(id).epoch);
  for (auto& [id, epoch] : epochs_) {
    const bool waits_for_a_worker =
        epoch.job->dynamic() && epoch.unfinished_tasks == epoch.suspended_tasks;
    if (!epoch.finished() &&
        (!covered.contains(&epoch) || (waits_for_a_worker && !epoch.job->coordinated())))
      AddTask(epoch, worker, held);
  }
}

void DispatcherState::WarnOfWaitingShard(int64_t task_id) {
  const Task& task = tasks_.at(task_id);
  context_.effects.warnings.push_back(
      absl::StrCat("Shard ", task.worker->record.index(), " of ", task.epoch->Name(),
                   " waits for a replacement for worker ", task.worker->address(),
                   ", which will read it from the start"));
}

}  // namespace feedline
