#include "services/dispatcher/tables/job_table.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "reactor/macros.h"
#include "services/common/limits.h"

namespace feedline {
namespace {

using Request = wire::GetOrCreateJobRequest;
using wire::ProcessingModeDef;

absl::Status Validate(const Request& request) {
  FL_RETURN_IF_ERROR(limits::CheckName("The job name", request.job_name().size()));
  const auto policy = request.processing_mode_def().sharding_policy();
  if (!ProcessingModeDef::ShardingPolicy_IsValid(policy)) {
    return absl::InternalError(absl::StrCat("Unknown sharding policy ", static_cast<int>(policy),
                                            ". Use a value of ShardingPolicy."));
  }
  if (request.has_num_consumers() &&
      (request.num_consumers() < 1 || request.num_consumers() > limits::kConsumers)) {
    return absl::InvalidArgumentError(absl::StrCat("num_consumers is ", request.num_consumers(),
                                                   ", but must be from 1 to ", limits::kConsumers,
                                                   "."));
  }
  return absl::OkStatus();
}

// Dataset ids are not compared: each reader of a named job may register its own copy.
absl::Status CheckSameParameters(const Request& existing, const Request& request) {
  std::vector<std::string> differences;
  const auto compare = [&](std::string_view what, auto describe) {
    if (describe(existing) == describe(request)) return;
    differences.push_back(absl::StrCat("Existing ", what, ": <", describe(existing), ">; got <",
                                       describe(request), ">."));
  };
  compare("processing mode", [](const Request& job) {
    return ProcessingModeDef::ShardingPolicy_Name(job.processing_mode_def().sharding_policy());
  });
  compare("cross-trainer cache", [](const Request& job) -> std::string_view {
    return job.use_cross_trainer_cache() ? "enabled" : "disabled";
  });
  compare("target workers", [](const Request& job) {
    return absl::StripPrefix(wire::TargetWorkers_Name(job.target_workers()), "TARGET_WORKERS_");
  });
  compare("number of consumers", [](const Request& job) { return job.num_consumers(); });
  if (differences.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "Tried to create job with name ", request.job_name(),
      ", but found an existing job with different parameters: ", absl::StrJoin(differences, " "),
      " Give every reader of a job the same parameters, or choose another job_name."));
}

std::string MemberKey(const Job& job, uint64_t trainer) {
  return absl::StrCat(job.id, "/", trainer);
}

void SaveRanges(const OrdinalSet& set,
                google::protobuf::RepeatedPtrField<stored::Job::Range>& saved) {
  for (const auto& [first, last] : set.ranges()) {
    stored::Job::Range& range = *saved.Add();
    range.set_first(first);
    range.set_last(last);
  }
}

}  // namespace

void OrdinalSet::Insert(int64_t ordinal) {
  if (Contains(ordinal)) return;
  int64_t last = ordinal;
  auto next = ranges_.upper_bound(ordinal);
  if (next != ranges_.end() && next->first - 1 == ordinal) {
    last = next->second;
    next = ranges_.erase(next);
  }
  if (next != ranges_.begin() && std::prev(next)->second + 1 == ordinal) {
    std::prev(next)->second = last;
  } else {
    ranges_.emplace(ordinal, last);
  }
}

void OrdinalSet::EraseFrom(int64_t ordinal) {
  ranges_.erase(ranges_.lower_bound(ordinal), ranges_.end());
  if (!ranges_.empty()) ranges_.rbegin()->second = std::min(ranges_.rbegin()->second, ordinal - 1);
}

bool OrdinalSet::Contains(int64_t ordinal) const {
  const auto next = ranges_.upper_bound(ordinal);
  return next != ranges_.begin() && std::prev(next)->second >= ordinal;
}

std::string QuoteName(std::string_view name) {
  return absl::StrCat("'", absl::Utf8SafeCEscape(name), "'");
}

std::string_view Job::user_name() const {
  return absl::StripPrefix(spec.job_name(), absl::StrCat("dataset_id=/", spec.dataset_id(), "/"));
}

absl::StatusOr<Job*> JobTable::FindByName(const Request& request) {
  FL_RETURN_IF_ERROR(Validate(request));
  const auto known = request.has_job_name() ? by_name_.find(request.job_name()) : by_name_.end();
  if (known == by_name_.end()) return nullptr;
  FL_RETURN_IF_ERROR(CheckSameParameters(known->second->spec, request));
  return known->second;
}

absl::StatusOr<Job*> JobTable::Create(const Request& request, const RegisteredDataset& dataset,
                                      absl::Time now) {
  if (jobs_.size() >= limits::kJobs) return limits::Busy(limits::kJobs, "jobs");
  Request spec = request;
  spec.clear_origin();
  spec.DiscardUnknownFields();
  Job& job = Insert({.id = context_.NewId(), .spec = std::move(spec), .resting_since = now});
  job.run.last_sign = now;
  Bind(job, dataset);
  return &job;
}

void JobTable::Bind(Job& job, const RegisteredDataset& dataset) {
  job.dataset_key = dataset.key();
  job.fingerprint = dataset.traits.fingerprints.unseeded;
  Save(job);
}

void JobTable::AddMember(Job& job, const Applicant& applicant, const TrainerTable& trainers,
                         absl::Time now) {
  JobRun& run = job.run;
  run.last_sign = now;
  if (applicant.trainer == 0 || job.spec.use_cross_trainer_cache()) return;
  for (const uint64_t trainer : run.Prune(trainers, now))
    context_.changes.Erase("member", MemberKey(job, trainer));
  stored::Member& member = run.members[applicant.trainer];
  const int64_t before = member.run() == run.number ? member.ordinal() : 0;
  member.set_trainer(applicant.trainer);
  member.set_run(run.number);
  member.set_ordinal(std::max(before, applicant.ordinal.value_or(0)));
  SaveMember(job, member);
}

Job& JobTable::BeginNewRun(Job& job, bool new_id, absl::Time now) {
  Job next{.id = new_id ? context_.NewId() : job.id,
           .spec = job.spec,
           .dataset_key = job.dataset_key,
           .fingerprint = job.fingerprint,
           .resting_since = now};
  next.run.number = job.run.number + 1;
  next.run.last_sign = now;
  for (const auto& [trainer, member] : job.run.members) {
    if (member.run() == job.run.number) next.run.members.emplace(trainer, member);
  }
  Erase(job);
  Job& inserted = Insert(std::move(next));
  Save(inserted);
  for (auto& [trainer, member] : inserted.run.members) SaveMember(inserted, member);
  return inserted;
}

void JobTable::AddEpoch(Job& job, int64_t ordinal, int64_t epoch_id, DatasetUse dataset) {
  RestingPlace(job).erase({job.resting_since, job.id});
  job.epochs[ordinal] = epoch_id;
  job.dataset = std::move(dataset);
  job.run.highest_ordinal = std::max(job.run.highest_ordinal, ordinal);
}

void JobTable::RemoveEpoch(Job& job, int64_t ordinal, absl::Time now) {
  job.epochs.erase(ordinal);
  if (!job.epochs.empty()) return;
  job.dataset = nullptr;
  job.named() ? Touch(job, now) : Erase(job);
}

void JobTable::Touch(Job& job, absl::Time now) {
  if (!job.epochs.empty()) return;
  RestingPlace(job).erase({std::exchange(job.resting_since, now), job.id});
  RestingPlace(job).emplace(now, job.id);
}

void JobTable::Erase(const Job& job) {
  FL_DCHECK(job.epochs.empty());
  context_.changes.Erase("job", job.id);
  for (const auto& [trainer, member] : job.run.members)
    context_.changes.Erase("member", MemberKey(job, trainer));
  RestingPlace(job).erase({job.resting_since, job.id});
  if (job.named()) by_name_.erase(job.spec.job_name());
  jobs_.erase(jobs_.find(job.id));
}

void JobTable::ForgetResting(absl::Time named_cutoff, absl::Time unnamed_cutoff) {
  const auto forget = [this](const Resting& resting, size_t keep, absl::Time cutoff) {
    while (resting.size() > keep && resting.begin()->first < cutoff)
      Erase(jobs_.at(resting.begin()->second));
  };
  forget(named_resting_, limits::kRestingJobs, named_cutoff);
  forget(unnamed_resting_, 0, unnamed_cutoff);
}

bool JobTable::Restore(const stored::Job& saved, const DatasetRegistry& datasets, absl::Time now) {
  if (!Validate(saved.spec()).ok() || jobs_.contains(saved.id()) || saved.run() < 0 ||
      saved.run() > limits::kLargestId ||
      (saved.spec().has_job_name() && by_name_.contains(saved.spec().job_name())))
    return false;
  Job& job = Insert({.id = saved.id(),
                     .spec = saved.spec(),
                     .dataset_key = saved.dataset_key(),
                     .fingerprint = saved.fingerprint(),
                     .resting_since = now});
  JobRun& run = job.run;
  const auto restore = [&run](const auto& ranges, OrdinalSet& set) {
    for (const stored::Job::Range& range : ranges) {
      set.RestoreRange(range.first(), range.last());
      run.highest_ordinal = std::max(run.highest_ordinal, range.last());
    }
  };
  restore(saved.finished(), job.finished);
  restore(saved.abandoned(), job.abandoned);
  run.number = saved.run();
  run.unread = saved.unread();
  run.only_feedline_readers = saved.only_feedline_readers();
  run.stock_expected_until = now + TrainerTable::kAfterRollCall;
  run.last_sign = std::min(context_.FromCalendar(saved.last_sign()), now);
  if (!saved.dataset_key().empty()) return true;

  // The record is from before jobs had these fields.
  const auto dataset = datasets.Find(saved.spec().dataset_id());
  if (!dataset.ok()) return false;
  run.last_sign = now;
  Bind(job, **dataset);
  return true;
}

bool JobTable::Restore(const stored::Member& saved) {
  Job* job = Find(saved.job_id());
  return job != nullptr && job->run.members.try_emplace(saved.trainer(), saved).second;
}

Job& JobTable::Insert(Job job) {
  Job& inserted = jobs_[job.id];
  inserted = std::move(job);
  if (inserted.named()) by_name_[inserted.spec.job_name()] = &inserted;
  RestingPlace(inserted).emplace(inserted.resting_since, inserted.id);
  return inserted;
}

void JobTable::Save(const Job& job) {
  context_.changes.Put("job", job.id, [this, &job](stored::Record& record) {
    stored::Job& saved = *record.mutable_job();
    saved.set_id(job.id);
    *saved.mutable_spec() = job.spec;
    SaveRanges(job.finished, *saved.mutable_finished());
    SaveRanges(job.abandoned, *saved.mutable_abandoned());
    saved.set_dataset_key(job.dataset_key);
    saved.set_fingerprint(job.fingerprint);
    saved.set_run(job.run.number);
    saved.set_unread(job.run.unread);
    saved.set_only_feedline_readers(job.run.only_feedline_readers);
    saved.set_last_sign(context_.ToCalendar(job.run.last_sign));
  });
}

void JobTable::SaveMember(const Job& job, stored::Member& member) {
  member.set_job_id(job.id);
  context_.changes.Put("member", MemberKey(job, member.trainer()),
                       [&](stored::Record& record) { *record.mutable_member() = member; });
}

}  // namespace feedline
