// The part of DispatcherState that admits readers to jobs, and lists and removes jobs.

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/dispatcher/state/dispatcher_state.h"
#include "units/reading.h"

namespace feedline {
namespace {

// Stored, so it must not change between processes, as Abseil's hashes do.
uint64_t TrainerForRegistration(const std::string& dataset_id) {
  uint64_t digits = 0;
  for (const char c : dataset_id) digits = digits * 11 + static_cast<unsigned char>(c);
  return digits == 0 ? 1 : digits;
}

absl::Status Refusal(JobRun::Ruling ruling, const Job& job) {
  const std::string name = job.Name();
  if (ruling == JobRun::Ruling::kWait)
    return absl::AbortedError(absl::StrCat("Looking for other readers of the job ", name, "."));
  if (ruling == JobRun::Ruling::kOtherPipeline) {
    return absl::InvalidArgumentError(absl::StrCat(
        "The job ", name,
        " is being read with another pipeline. Give all its readers the same one, with files in "
        "the same order, or choose another job_name."));
  }
  if (ruling == JobRun::Ruling::kSuperseded) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The job ", name,
        " was begun again while this reader was between epochs, by a new run or for a replaced "
        "dataset. Give each run a job_name of its own, and make the dataset again."));
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "The job ", name,
      " has been read before, and this reader begins it again, so it would get empty or partial "
      "epochs. If this is a new run, choose another job_name, or first run 'feedline remove' with "
      "--job. If it is one reader of several, make each one's dataset before any of them reads."));
}

}  // namespace

absl::StatusOr<wire::GetOrCreateJobResponse> DispatcherState::GetOrCreateJob(
    const wire::GetOrCreateJobRequest& request, absl::Time now, absl::Duration waited) {
  // The trainer would find no task that it may read, and wait for ever.
  if (request.target_workers() == wire::TARGET_WORKERS_LOCAL && workers_.AllAreFeedline()) {
    return absl::InvalidArgumentError(
        "target_workers=\"LOCAL\" needs local tf.data workers, TensorFlow's own in the trainer's "
        "process, but all workers of this dispatcher are Feedline's. Use target_workers=\"ANY\".");
  }
  FL_ASSIGN_OR_RETURN(Job * job, jobs_.FindByName(request));
  FL_ASSIGN_OR_RETURN(const DatasetUse dataset, datasets_.Use(request.dataset_id()));
  if (job == nullptr) {
    FL_ASSIGN_OR_RETURN(job, jobs_.Create(request, *dataset, now));
  }
  if (job->named()) {
    Applicant applicant = DescribeApplicant(request, *job, now - waited);
    applicant.other_pipeline = dataset->traits.fingerprints.unseeded != job->fingerprint;
    // AdmitToEpoch judges the others, once they say which epoch they want.
    if (applicant.trainer != 0 || applicant.other_pipeline) {
      FL_ASSIGN_OR_RETURN(job, AdmitToRun(*job, applicant, *dataset, /*keep_id=*/false, now));
    }
    // The pipeline is the same, but the old dataset may be gone, or have other seeds.
    if (job->epochs.empty() && job->dataset_key != dataset->key()) jobs_.Bind(*job, *dataset);
    jobs_.Touch(*job, now);
  }
  last_trainer_seen_ = now;
  wire::GetOrCreateJobResponse response;
  response.set_job_id(job->id);
  return response;
}

absl::StatusOr<Job*> DispatcherState::AdmitToEpoch(const wire::GetOrCreateIterationRequest& request,
                                                   absl::Time now, absl::Duration waited) {
  Job* job = jobs_.Find(request.job_id());
  if (job != nullptr) FL_RETURN_IF_ERROR(AdmitReading(*job, request, now));
  if (job == nullptr || request.trainer() != 0 || !job->named_after_dataset()) return job;
  // TensorFlow's readers ask for each epoch in turn, so one that skips some is from the last run.
  if (request.repetition() > 1) {
    const bool skips = request.repetition() - 1 > job->run.highest_ordinal;
    if (skips && job->run.number > 0) return Refusal(JobRun::Ruling::kSuperseded, *job);
    return job;
  }
  FL_ASSIGN_OR_RETURN(const DatasetUse dataset, datasets_.Use(job->spec.dataset_id()));
  const Applicant applicant{
      .asked_at = now - waited,
      // This reader is at least as old as the newest.
      .dataset_made = dataset->last_reader_made,
      .ordinal = request.repetition(),
      .other_pipeline = dataset->traits.fingerprints.unseeded != job->fingerprint,
      .epoch_is_over = job->IsOver(request.repetition())};
  return AdmitToRun(*job, applicant, *dataset, /*keep_id=*/true, now);
}

// A reader's state fully describes its epoch, so it overrides whatever the job has done since.
absl::Status DispatcherState::AdmitReading(Job& job,
                                           const wire::GetOrCreateIterationRequest& request,
                                           absl::Time now) {
  const wire::Reading& reading = request.reading();
  FL_RETURN_IF_ERROR(CheckReading(reading));
  if (!NeedsUnits(reading)) return absl::OkStatus();
  if (job.sharding() != wire::ProcessingModeDef::DYNAMIC || job.coordinated() ||
      job.spec.use_cross_trainer_cache())
    return NeedsDynamicShardingError();
  if (request.has_resumption()) {
    FL_ASSIGN_OR_RETURN(const DatasetUse dataset, datasets_.Use(job.dataset_key));
    if (request.resumption().plan().fingerprint() !=
        FingerprintFor(request.resumption().plan(), dataset->traits.fingerprints))
      return OtherDatasetError();
  }
  if (!reading.has_state_checksum() || !job.named()) return absl::OkStatus();
  if (const int64_t* id = FindOrNull(job.epochs, request.repetition())) {
    const Epoch& epoch = epochs_.all().at(*id);
    if (!epoch.finished() && CheckSameReading(reading, epoch.record.units().reading()).ok())
      return absl::OkStatus();
  }
  DropEpochsOf(job, now, request.repetition());
  job.finished.EraseFrom(request.repetition());
  job.abandoned.EraseFrom(request.repetition());
  jobs_.Save(job);
  return absl::OkStatus();
}

Applicant DispatcherState::DescribeApplicant(const wire::GetOrCreateJobRequest& request,
                                             const Job& job, absl::Time asked_at) const {
  Applicant applicant{.asked_at = asked_at};
  if (const wire::ReaderOrigin& origin = request.origin(); origin.trainer() != 0) {
    applicant.trainer = origin.trainer();
    applicant.trainer_started = asked_at - absl::Microseconds(origin.trainer_age());
    if (origin.has_dataset_age())
      applicant.dataset_made = asked_at - absl::Microseconds(origin.dataset_age());
    applicant.ordinal = origin.repetition();
    applicant.epoch_is_over = job.IsOver(origin.repetition());
  } else if (!job.named_after_dataset()) {
    // TensorFlow's `distribute` registers its pipeline once for each dataset object, whose first
    // epoch is always 1.
    applicant.epoch_is_over = job.IsOver(1);
    applicant.trainer = TrainerForRegistration(request.dataset_id());
    if (!job.run.members.contains(applicant.trainer))
      applicant.dataset_made = datasets_.RegisteredAt(request.dataset_id());
  }
  return applicant;
}

absl::StatusOr<Job*> DispatcherState::AdmitToRun(Job& job, Applicant applicant,
                                                 const RegisteredDataset& dataset, bool keep_id,
                                                 absl::Time now) {
  const JobRun::Terms terms = job.TermsFor(dataset);
  const auto judge = [&] {
    return job.run.Judge(applicant, terms, trainers_, now, context_.effects.roll_call);
  };
  JobRun::Ruling ruling = judge();
  // Only now, since it takes a walk over all clients.
  if (ruling == JobRun::Ruling::kNewRun || ruling == JobRun::Ruling::kWait) {
    applicant.trainer_is_reading = std::ranges::any_of(clients_, [&](const auto& entry) {
      const Client& client = entry.second;
      // A cache keeps no members, so any of its trainers counts.
      return client.epoch->job == &job && client.trainer != 0 &&
             (client.trainer == applicant.trainer || terms.open_to_all) &&
             trainers_.Of(client.trainer).open_calls > 0;
    });
    if (applicant.trainer_is_reading) ruling = judge();
  }

  Job* admitted = &job;
  if (ruling == JobRun::Ruling::kNewRun) {
    context_.Log("The readers of the job ", job.Name(), " are gone, so a new run begins it again");
    DropEpochsOf(job, now);
    admitted = &jobs_.BeginNewRun(job, /*new_id=*/!keep_id, now);
    jobs_.Bind(*admitted, dataset);
  } else if (ruling != JobRun::Ruling::kJoin) {
    return Refusal(ruling, job);
  }
  jobs_.AddMember(*admitted, applicant, trainers_, now);
  return admitted;
}

void DispatcherState::DropEpochsOf(Job& job, absl::Time now, int64_t first_ordinal) {
  FL_DCHECK(job.named());
  if (job.epochs.empty()) return;
  std::vector<int64_t> readers;
  for (const auto& [id, client] : clients_) {
    if (client.epoch->job == &job && client.epoch->record.ordinal() >= first_ordinal)
      readers.push_back(id);
  }
  for (const int64_t id : readers) WithdrawClient(id, now);
  while (job.epochs.lower_bound(first_ordinal) != job.epochs.end()) {
    Epoch& epoch = epochs_.all().at(job.epochs.lower_bound(first_ordinal)->second);
    // What is left are pins, whose callers will hear that the epoch is gone.
    epoch.holders = 0;
    epochs_.Drop(epoch, now);
  }
}

wire::Catalog DispatcherState::List(absl::Time now) const {
  wire::Catalog catalog = datasets_.List(now);
  for (const auto& [id, job] : jobs_.all()) {
    if (catalog.jobs_size() == limits::kCatalogEntries) break;
    wire::Catalog::Job& entry = *catalog.add_jobs();
    entry.set_name(job.user_name());
    const auto dataset = datasets_.Find(job.dataset_key);
    entry.set_dataset_id(dataset.ok() && !job.named_after_dataset() ? (*dataset)->id()
                                                                    : job.spec.dataset_id());
    entry.set_sharding(wire::ProcessingModeDef::ShardingPolicy_Name(job.sharding()));
    for (const auto& [ordinal, epoch_id] : job.epochs) {
      const Epoch& epoch = epochs_.all().at(epoch_id);
      entry.set_running_epochs(entry.running_epochs() + (epoch.finished() ? 0 : 1));
      entry.set_readers(entry.readers() + static_cast<int64_t>(epoch.holders));
    }
    uint64_t finished = 0;
    for (const auto& [first, last] : job.finished.ranges())
      finished += static_cast<uint64_t>(last) - static_cast<uint64_t>(first) + 1;
    entry.set_finished_epochs(static_cast<int64_t>(finished));
    entry.set_idle_seconds(absl::ToDoubleSeconds(now - job.run.last_sign));
  }
  catalog.set_omitted(catalog.omitted() + static_cast<int64_t>(jobs_.size()) - catalog.jobs_size());
  return catalog;
}

absl::Status DispatcherState::RemoveJob(const wire::RemoveJobRequest& request, absl::Time now) {
  std::vector<int64_t> matches;
  for (const auto& [id, job] : jobs_.all()) {
    const bool same_dataset = request.dataset_id().empty() ||
                              request.dataset_id() == job.spec.dataset_id() ||
                              job.dataset_key.starts_with(request.dataset_id() + "#");
    if (job.named() && job.user_name() == request.name() && same_dataset) matches.push_back(id);
  }
  const std::string name = QuoteName(request.name());
  if (matches.empty())
    return absl::NotFoundError(
        absl::StrCat("No job is named ", name, ". 'feedline list' shows all."));
  if (matches.size() > 1) {
    return absl::InvalidArgumentError(absl::StrCat(matches.size(), " datasets have a job named ",
                                                   name, ". Give the dataset's id too."));
  }
  Job& job = *jobs_.Find(matches[0]);
  const bool held = std::ranges::any_of(
      job.epochs, [this](const auto& entry) { return epochs_.all().at(entry.second).holders > 0; });
  if (held && !request.force()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The job ", name,
        " has readers, or had some that were killed and have not timed out yet. Use force to "
        "remove it anyway. Its readers will then get an error."));
  }
  DropEpochsOf(job, now);
  jobs_.Erase(job);
  return absl::OkStatus();
}

}  // namespace feedline
