// The part of DispatcherState that describes it to operators.

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "services/admin/survey.h"
#include "services/common/limits.h"
#include "services/dispatcher/state/dispatcher_state.h"

namespace feedline {
namespace {

constexpr absl::Duration kWatchedFor = absl::Seconds(15);
// Beyond its interval, before a worker counts as silent.
constexpr absl::Duration kHeartbeatGrace = absl::Seconds(3);

wire::SplitCounts ToCounts(const SplitTally& tally) {
  wire::SplitCounts counts;
  counts.set_dealt(tally.dealt);
  counts.set_returned(tally.returned);
  counts.set_lost(tally.lost);
  return counts;
}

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

Survey::Job SurveyJob(const Job& job, const stored::Epoch& epoch, const SplitLedger* splits) {
  Survey::Job seen{.in_lockstep = job.coordinated(),
                   .statically_sharded = job.statically_sharded(),
                   .cached = job.spec.use_cross_trainer_cache()};
  wire::JobStatus& status = seen.status;
  status.set_id(epoch.id());
  status.set_job_id(job.id);
  status.set_name(job.user_name());
  status.set_dataset_id(job.named_after_dataset() ? job.spec.dataset_id() : job.dataset->id());
  status.set_sharding(wire::ProcessingModeDef::ShardingPolicy_Name(job.sharding()));
  if (splits == nullptr) return seen;
  *status.mutable_splits() = ToCounts(splits->tally());
  status.mutable_splits()->set_lost(epoch.splits_at_risk());
  if (const std::optional<double> dealt = splits->progress()) {
    // Where the last split has been dealt, the dealer is already at the start of the next pass.
    const bool all_dealt = !job.dataset->traits.may_repeat && splits->first_passes_dealt();
    status.set_progress(all_dealt ? 1 : *dealt);
  }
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
  for (const auto& [id, epoch] : epochs_) {
    if (!epoch.finished()) running.push_back(&epoch);
  }
  wire::ClusterStatus::Totals& totals = *survey.status.mutable_totals();
  totals.set_running_epochs(std::ssize(running));
  for (const auto& [epoch, times] : demand)
    totals.set_trainers(totals.trainers() + std::ssize(times));
  totals.set_finished_epochs(context_.finished_epochs);
  *totals.mutable_splits() = ToCounts(context_.splits);

  std::ranges::stable_partition(running, [&](const Epoch* one) { return demand.contains(one); });
  running.resize(std::min(running.size(), limits::kListedJobs));
  for (const Epoch* epoch : running) {
    Survey::Job& job =
        survey.jobs.emplace_back(SurveyJob(*epoch->job, epoch->record, epoch->splits.get()));
    job.status.set_epoch(epoch->number());
    job.trainer_times = std::move(demand[epoch]);
    job.status.set_trainers(std::ssize(job.trainer_times));
    job.read_for = std::max(now - epoch->first_heartbeat, absl::ZeroDuration());
    for (const int64_t id : epoch->tasks) {
      const Task& task = tasks_.at(id);
      if (task.unfinished()) job.tasks.push_back({id, places.at(task.worker), task.element_ns});
      if (task.stage == stored::Task::FINISHED) ++job.finished_tasks;
    }
  }
  return survey;
}

}  // namespace feedline
