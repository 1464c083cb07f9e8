// The part of DispatcherState that describes it to operators.

#include <algorithm>
#include <utility>

#include "services/admin/survey.h"
#include "services/common/limits.h"
#include "services/dispatcher/state/dispatcher_state.h"

namespace feedline {
namespace {

constexpr absl::Duration kWatchedFor = absl::Seconds(15);
// Beyond its interval, before a worker counts as silent.
constexpr absl::Duration kHeartbeatGrace = absl::Seconds(3);

Survey::Worker SurveyWorker(const Worker& worker, absl::Time now) {
  const absl::Duration silence = now - worker.pulse.last_heartbeat();
  const int64_t stated_ms = worker.record.heartbeat_interval_ms();
  Survey::Worker seen;
  seen.silent = stated_ms > 0 && silence > absl::Milliseconds(stated_ms) + kHeartbeatGrace;
  if (!seen.silent) seen.report = worker.report;
  seen.status.set_address(worker.address());
  seen.status.set_state(static_cast<wire::WorkerStatus::State>(worker.record.presence()));
  seen.status.set_is_feedline(worker.record.is_feedline());
  *seen.status.mutable_tags() = worker.record.info().worker_tags();
  seen.status.set_tasks(std::ssize(worker.unfinished_tasks));
  seen.status.set_seconds_since_heartbeat(absl::ToDoubleSeconds(silence));
  return seen;
}

Survey::Job SurveyJob(const EpochTable::Epoch& epoch) {
  const Job& job = *epoch.job;
  Survey::Job seen{.cached = job.spec.use_cross_trainer_cache()};
  wire::JobStatus& status = seen.status;
  status.set_id(epoch.id());
  status.set_epoch(epoch.number());
  status.set_job_id(job.id);
  status.set_name(job.user_name());
  status.set_dataset_id(job.named_after_dataset() ? job.spec.dataset_id() : job.dataset->id());
  status.set_sharding(wire::ProcessingModeDef::ShardingPolicy_Name(job.sharding()));
  epoch.policy->DescribeJob(seen);
  return seen;
}

}  // namespace

Survey DispatcherState::TakeSurvey(bool watched, absl::Time now) {
  if (watched) watched_until_ = now + kWatchedFor;
  Survey survey;
  survey.status.set_role("dispatcher");
  absl::flat_hash_map<const Worker*, size_t> places;
  for (const auto& [address, worker] : workers_.all()) {
    places[&worker] = survey.workers.size();
    survey.workers.push_back(SurveyWorker(worker, now));
  }

  auto demand = Demand();
  std::vector<const Epoch*> running;
  for (const auto& [id, epoch] : epochs_.all()) {
    if (!epoch.finished()) running.push_back(&epoch);
  }
  wire::ClusterStatus::Totals& totals = *survey.status.mutable_totals();
  totals.set_running_epochs(std::ssize(running));
  for (const auto& [epoch, times] : demand)
    totals.set_trainers(totals.trainers() + std::ssize(times));
  totals.set_finished_epochs(context_.finished_epochs);
  *totals.mutable_splits() = context_.splits;
  *totals.mutable_units() = context_.units;

  std::ranges::stable_partition(running, [&](const Epoch* one) { return demand.contains(one); });
  running.resize(std::min(running.size(), limits::kListedJobs));
  for (const Epoch* epoch : running) {
    Survey::Job& job = survey.jobs.emplace_back(SurveyJob(*epoch));
    job.trainer_times = std::move(demand[epoch]);
    job.status.set_trainers(std::ssize(job.trainer_times));
    job.read_for = std::max(now - epoch->first_heartbeat, absl::ZeroDuration());
    for (const int64_t id : epoch->tasks) {
      const Task& task = epochs_.task(id);
      if (task.unfinished()) job.tasks.push_back({id, places.at(task.worker), task.element_ns});
      if (task.stage == stored::Task::FINISHED) ++job.finished_tasks;
    }
  }
  return survey;
}

}  // namespace feedline
