#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "feedline/wire/dispatcher.pb.h"
#include "services/dispatcher/tables/dataset_registry.h"
#include "services/dispatcher/tables/job_run.h"

namespace feedline {

// A set of epochs' ordinals, which takes constant space for as long as they are consecutive. An
// ordinal is an epoch's place in its job, counted from 1. The wire calls it `repetition`.
class OrdinalSet {
 public:
  void Insert(int64_t ordinal);
  void EraseFrom(int64_t ordinal);
  bool Contains(int64_t ordinal) const;
  // First to last, inclusive.
  const absl::btree_map<int64_t, int64_t>& ranges() const { return ranges_; }
  void RestoreRange(int64_t first, int64_t last) { ranges_[first] = last; }

 private:
  absl::btree_map<int64_t, int64_t> ranges_;
};

std::string QuoteName(std::string_view name);

// A dataset with a way to shard and read it. Readers that give the same name share one job.
struct Job {
  bool named() const { return spec.has_job_name(); }
  bool coordinated() const { return spec.has_num_consumers(); }
  auto sharding() const { return spec.processing_mode_def().sharding_policy(); }

  // TensorFlow's from_dataset_id puts the dataset's id before the name that the user gave.
  std::string_view user_name() const;
  bool named_after_dataset() const { return user_name().size() != spec.job_name().size(); }
  // Messages call a job by its quoted name, or by its id if it has none.
  std::string Name() const { return named() ? QuoteName(user_name()) : absl::StrCat(id); }
  JobRun::Terms TermsFor(const RegisteredDataset& read) const {
    return {spec.use_cross_trainer_cache(), read.endless(), coordinated()};
  }
  bool IsOver(int64_t ordinal) const {
    return finished.Contains(ordinal) || abandoned.Contains(ordinal);
  }

  int64_t id = 0;
  wire::GetOrCreateJobRequest spec;
  std::string dataset_key;
  // The unseeded fingerprint of the job's dataset.
  std::string fingerprint;
  // This is set only while the job has epochs, so that a job at rest holds no dataset.
  DatasetUse dataset;
  // This is when the job was created, or last lost its epochs.
  absl::Time resting_since;
  // This maps ordinals to the ids of the epochs that are in memory.
  absl::btree_map<int64_t, int64_t> epochs;
  // The epochs that finished, and those that were freed half read. These sets outlive the epochs. A
  // late reader of a finished epoch must get an empty one, and a late reader of the other kind must
  // get an error.
  OrdinalSet finished;
  OrdinalSet abandoned;
  // The most clients that one epoch has had, since the last that timed out.
  int64_t usual_readers = 0;
  // Only for a named job.
  JobRun run;
};

// The jobs that are in use, and the named ones that were used last. A pointer to a job is valid
// until the job is erased. A state machine with no I/O, clock or lock.
class JobTable {
 public:
  using Request = wire::GetOrCreateJobRequest;

  explicit JobTable(StateContext& context) : context_(context) {}

  // Checks the request, and returns the job of that name, or null if there is none.
  absl::StatusOr<Job*> FindByName(const Request& request);
  absl::StatusOr<Job*> Create(const Request& request, const RegisteredDataset& dataset,
                              absl::Time now);

  // Null if unknown.
  Job* Find(int64_t id) { return FindOrNull(jobs_, id); }
  const absl::node_hash_map<int64_t, Job>& all() const { return jobs_; }
  size_t size() const { return jobs_.size(); }

  // Makes `dataset` the job's dataset. It takes effect with the first epoch that begins while the
  // job has no other.
  void Bind(Job& job, const RegisteredDataset& dataset);
  void AddMember(Job& job, const Applicant& applicant, const TrainerTable& trainers,
                 absl::Time now);
  // Makes a job that has no epochs in memory forget its past ones. With `new_id`, the job gets
  // another id, so that requests which are still on their way from the last run fail. Returns the
  // job at its new address.
  Job& BeginNewRun(Job& job, bool new_id, absl::Time now);
  // Call it after changing a job.
  void Save(const Job& job);

  void AddEpoch(Job& job, int64_t ordinal, int64_t epoch_id, DatasetUse dataset);
  // An unnamed job goes with its last epoch.
  void RemoveEpoch(Job& job, int64_t ordinal, absl::Time now);
  // Marks a job as about to be used, so that it is the last to be forgotten.
  void Touch(Job& job, absl::Time now);

  // The job must have no epochs.
  void Erase(const Job& job);
  // Forgets jobs that have no epochs. A named job goes if there are more than limits::kRestingJobs
  // and it has been unused since `named_cutoff`. An unnamed job goes if it has been unused since
  // `unnamed_cutoff`, since its client must have died before it began an epoch.
  void ForgetResting(absl::Time named_cutoff, absl::Time unnamed_cutoff);

  // False if the record does not fit the others.
  [[nodiscard]] bool Restore(const stored::Job& saved, const DatasetRegistry& datasets,
                             absl::Time now);
  [[nodiscard]] bool Restore(const stored::Member& saved);

 private:
  using Resting = absl::btree_set<std::pair<absl::Time, int64_t>>;

  Job& Insert(Job job);
  Resting& RestingPlace(const Job& job) { return job.named() ? named_resting_ : unnamed_resting_; }
  void SaveMember(const Job& job, stored::Member& member);

  StateContext& context_;
  absl::node_hash_map<int64_t, Job> jobs_;
  absl::flat_hash_map<std::string, Job*> by_name_;
  // These hold the jobs without epochs, ordered by resting_since.
  Resting named_resting_;
  Resting unnamed_resting_;
};

}  // namespace feedline
