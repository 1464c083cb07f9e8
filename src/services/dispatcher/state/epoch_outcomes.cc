// The part of EpochTable that says what each epoch is, and remembers what became of it.

#include <algorithm>
#include <utility>

#include "services/common/limits.h"
#include "services/common/text.h"
#include "services/dispatcher/state/epoch_table.h"

namespace feedline {
namespace {

// For an epoch that ends now. 0 unless it began just after the job's last one.
double WorkersInUse(const EpochTable::Epoch& epoch, size_t workers, absl::Time now) {
  const std::optional<JobPace::LastRead>& last = epoch.pace->last_read;
  if (!last.has_value() || now <= epoch.first_heartbeat) return 0;
  const absl::Duration rest = epoch.first_heartbeat - last->time;
  if (rest < absl::ZeroDuration() || rest >= JobPace::kBetweenEpochs) return 0;
  return static_cast<double>(workers) *
         absl::FDivDuration(now - epoch.first_heartbeat, now - last->time);
}

}  // namespace

Survey::Job EpochTable::Outline(const Epoch& epoch) {
  const Job& job = *epoch.job;
  Survey::Job seen{.workers_in_use = epoch.pace->workers_in_use,
                   .cached = job.spec.use_cross_trainer_cache()};
  wire::JobStatus& status = seen.status;
  status.set_id(epoch.id());
  status.set_epoch(epoch.number());
  status.set_job_id(job.id);
  status.set_name(job.user_name());
  status.set_dataset_id(job.named_after_dataset() ? job.spec.dataset_id() : job.dataset->id());
  status.set_sharding(wire::ProcessingModeDef::ShardingPolicy_Name(job.sharding()));
  status.set_error(epoch.error);
  epoch.policy->DescribeJob(seen);
  return seen;
}

void EpochTable::NoteLastRead(const Epoch& epoch, absl::Time now) {
  std::optional<JobPace::LastRead>& last = epoch.pace->last_read;
  // Trainers leave one by one, and the first to do so knows of them all.
  const bool is_known = last.has_value() && last->job.status.id() == epoch.id();
  const size_t trainers = std::max(epoch.readers, is_known ? last->trainers : 0);
  last.emplace(Outline(epoch), trainers, now);
}

bool EpochTable::NoteFailure(Epoch& epoch) {
  const absl::Status failure = epoch.failure.ok() ? epoch.policy->failure() : epoch.failure;
  if (!failure.ok() && epoch.error.empty()) {
    epoch.error = Printable(failure.ToString(), limits::kWarningBytes);
    ++context_.failed_epochs;
  }
  return !failure.ok();
}

// A trainer that meets an error often leaves before the worker's heartbeat has told of it.
void EpochTable::NoteError(int64_t epoch_id, const Worker& worker, std::string_view error) {
  Epoch* epoch = Find(epoch_id);
  wire::EndedEpoch* ended = context_.history.FindEpoch(epoch_id);
  if ((epoch != nullptr && !epoch->error.empty()) || (ended != nullptr && !ended->error().empty()))
    return;
  const std::string text = Printable(error, limits::kWarningBytes);
  std::string name = absl::StrCat("the epoch with the id ", epoch_id);
  if (epoch != nullptr) {
    epoch->error = text;
    name = epoch->Name();
  }
  if (ended != nullptr) {
    ended->set_error(text);
    if (ended->outcome() != wire::EndedEpoch::FINISHED)
      ended->set_outcome(wire::EndedEpoch::FAILED);
    name = absl::StrCat(
        "epoch ", ended->epoch(), " of job ",
        ended->name().empty() ? absl::StrCat(ended->job_id()) : QuoteName(ended->name()));
  }
  ++context_.failed_epochs;
  context_.Warn("The pipeline of ", name, " failed on worker ", worker.address(), ": ", text);
}

void EpochTable::Remember(const Epoch& epoch, wire::EndedEpoch::Outcome outcome,
                          absl::Time last_read) {
  const bool finishes = outcome == wire::EndedEpoch::FINISHED;
  if (!epoch.record.read() && epoch.error.empty()) return;
  const Survey::Job job = Outline(epoch);
  wire::EndedEpoch ended;
  ended.set_id(job.status.id());
  ended.set_job_id(job.status.job_id());
  ended.set_name(job.status.name());
  ended.set_dataset_id(job.status.dataset_id());
  ended.set_epoch(job.status.epoch());
  ended.set_outcome(finishes || epoch.error.empty() ? outcome : wire::EndedEpoch::FAILED);
  ended.set_unix_time(context_.ToUnixSeconds(last_read));
  ended.set_seconds(
      absl::ToDoubleSeconds(std::max(last_read - epoch.first_heartbeat, absl::ZeroDuration())));
  ended.set_error(epoch.error);
  if (job.status.has_splits()) *ended.mutable_splits() = job.status.splits();
  if (job.status.has_units()) *ended.mutable_units() = job.status.units();
  context_.history.AddEpoch(std::move(ended));
  if (!finishes) return;
  epoch.pace->workers_in_use = WorkersInUse(epoch, workers_.present(), last_read);
  NoteLastRead(epoch, last_read);
}

}  // namespace feedline
