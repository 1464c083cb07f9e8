#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "feedline/wire/dispatcher.pb.h"
#include "services/dispatcher/splits/split_ledger.h"
#include "services/dispatcher/state/end_watch.h"
#include "services/dispatcher/state/join_vote.h"
#include "services/dispatcher/tables/dataset_registry.h"
#include "services/dispatcher/tables/job_table.h"
#include "services/dispatcher/tables/state_context.h"
#include "services/dispatcher/tables/worker_table.h"

namespace feedline {

struct Survey;

// Who reads what from where: epochs (one epoch of a job), their clients, their tasks (one
// epoch on one worker) and their splits. Each group of methods below names its file.
//
// A state machine with no I/O, clock or lock. Requests and the time go in; replies, Effects and
// changes to store come out. A request that fails changes nothing.
class DispatcherState {
 public:
  // A longer gap between two calls of Tick means that the dispatcher itself was not running.
  static constexpr absl::Duration kLongestTick = absl::Seconds(2);
  static constexpr absl::Duration kLongestWaitForNews = absl::Seconds(10);

  struct Options {
    // Ids count up from these, unless the state is restored. Fresh values for each run keep apart
    // the ids that peers still hold.
    int64_t first_id = 1000;
    int64_t first_task_id = 1000;
    // Whether to collect changes for TakeChanges.
    bool stored = false;
    size_t max_dataset_bytes = SIZE_MAX;
    std::vector<std::string> worker_addresses;
    wire::DeploymentMode deployment_mode = wire::DEPLOYMENT_MODE_UNSPECIFIED;
    // Infinite keeps every client and epoch.
    absl::Duration gc_timeout = absl::Minutes(5);
    absl::Duration client_timeout = absl::Minutes(5);
    absl::Duration worker_timeout = absl::Seconds(10);
    // What the state's clock lacks of the calendar's.
    absl::Duration calendar_offset;
  };

  struct PinnedEpoch {
    int64_t epoch_id = 0;
    // Set if the epoch is new. Workers should get these before its clients hear back.
    std::vector<wire::TaskDef> new_tasks;
  };

  explicit DispatcherState(const Options& options);
  DispatcherState(const DispatcherState&) = delete;
  DispatcherState& operator=(const DispatcherState&) = delete;

  DatasetRegistry& datasets() { return datasets_; }
  TrainerTable& trainers() { return trainers_; }
  const WorkerTable& workers() const { return workers_; }
  Effects TakeEffects();

  // Jobs, epochs, clients and tasks: everything that should go when it is no longer in use.
  size_t num_records() const;

  // Jobs and their runs: state_jobs.cc.

  // These two return ABORTED while it is not yet known whether the caller belongs to the job's
  // present run. Call again shortly, with the time for which the request has `waited`.
  absl::StatusOr<wire::GetOrCreateJobResponse> GetOrCreateJob(
      const wire::GetOrCreateJobRequest& request, absl::Time now, absl::Duration waited = {});
  // Comes before Pin, for the readers that GetOrCreateJob could not judge.
  absl::Status AdmitToEpoch(const wire::GetOrCreateIterationRequest& request, absl::Time now,
                            absl::Duration waited = {});

  // The datasets too.
  wire::Catalog List(absl::Time now) const;
  absl::Status RemoveJob(const wire::RemoveJobRequest& request, absl::Time now);

  // Epochs and their clients: dispatcher_state.cc.

  // The dataset whose split sources must be built before Pin can begin this epoch, or null.
  const RegisteredDataset* DatasetToSplit(const wire::GetOrCreateIterationRequest& request);

  // Finds or begins an epoch, and keeps it in memory until Unpin, so that clients can be added.
  absl::StatusOr<PinnedEpoch> Pin(const wire::GetOrCreateIterationRequest& request,
                                  int64_t num_split_sources);
  absl::StatusOr<wire::IterationClientId> AddClient(int64_t epoch_id, absl::Time now,
                                                    uint64_t trainer = 0);
  void Unpin(int64_t epoch_id, absl::Time now);
  // Undoes AddClient for a caller that never got its id, and will ask again.
  void WithdrawClient(int64_t client_id, absl::Time now);

  // Returns a serialized ClientHeartbeatResponse. An epoch's clients share its bytes.
  absl::StatusOr<absl::Cord> ClientHeartbeat(const wire::ClientHeartbeatRequest& request,
                                             absl::Time now);
  absl::StatusOr<wire::Empty> ReleaseClient(int64_t client_id, absl::Time now);

  // If the client has nothing to learn but its epoch's end, and that is near, returns the
  // epoch. Call ClientHeartbeat when that has news, or after EndWatch::kLongestHold.
  std::optional<int64_t> HoldHeartbeat(int64_t client_id, absl::Time now);
  // The same for Feedline's client, which waits for any news, for up to kLongestWaitForNews.
  std::optional<int64_t> AwaitNews(const wire::ClientHeartbeatRequest& request, absl::Time now);
  void ExpectEnd(int64_t epoch_id, absl::Time end);

  // Tasks, and the end of an epoch: state_tasks.cc.

  void WorkerUpdate(const wire::WorkerUpdateRequest& request, absl::Time now);
  absl::StatusOr<wire::TaskReportResponse> ReportTask(const wire::TaskReport& report,
                                                      absl::Time now);

  // Null for an unknown task.
  const Job* JobOfTask(int64_t task_id) const;
  // Null unless the worker of this known task is presumed dead or has left.
  const Worker* AbsentWorkerOf(int64_t task_id) const;
  // Takes a known, coordinated task out of its rounds. All its consumers must have agreed.
  void RemoveTask(int64_t task_id, absl::Time now);

  // Workers coming and going: state_workers.cc.

  absl::StatusOr<wire::WorkerHeartbeatResponse> WorkerHeartbeat(
      const wire::WorkerHeartbeatRequest& request, absl::Time now);
  wire::GetWorkersResponse GetWorkers() const;

  // Call it well within every kLongestTick. Returns the addresses to probe.
  std::vector<std::string> Tick(absl::Time now);
  void OnProbed(const std::string& address, const absl::Status& outcome, absl::Time now);

  // Splits: state_splits.cc.

  void GetSplit(const wire::GetSplitRequest& request, SplitRequestHandle handle, absl::Time now);
  // Undoes a GetSplit whose reply was never sent.
  void TakeBackSplit(const wire::GetSplitRequest& request, Split split, absl::Time now);
  void LeaseSplits(const wire::LeaseSplitsRequest& request, SplitRequestHandle handle,
                   absl::Time now);

  // For an epoch that has ordered a fetch. Null once it needs no more splits.
  const RegisteredDataset* DatasetOfSplits(int64_t epoch_id) const;
  void OnFetched(int64_t epoch_id, int64_t source, SplitDealer::Fetched part, absl::Time now);

  // Time-outs: housekeeping.cc.

  // Releases silent clients, collects the epochs and temporary datasets that nobody has used
  // for a while, forgets the jobs and workers that are long gone, and renews the estimate.
  void Housekeep(absl::Time now);

  // How many workers the most demanding epoch needed at the last Housekeep. 0 if not known.
  int64_t estimated_workers() const { return estimated_workers_; }

  // How long ago the last trainer left. Zero while there is one, and before the first.
  absl::Duration IdleTime(absl::Time now) const;

  // The status: state_survey.cc.

  // If it is `watched`, it stays so for a while, during which heartbeats come more often.
  Survey TakeSurvey(bool watched, absl::Time now);
  bool watched(absl::Time now) const { return now < watched_until_; }

  // Storage: state_records.cc.

  // For a new object only, which is unusable after an error. Peers count as just heard from.
  absl::Status Restore(const Records& records, absl::Time now);
  bool has_changes() const { return !context_.changes.empty(); }
  Records TakeChanges();

 private:
  struct SavedState;

  struct Epoch {
    int64_t id() const { return record.id(); }
    bool finished() const { return record.finished(); }
    // For logs.
    std::string Name() const;
    int64_t number() const {
      return record.has_number() ? record.number() : std::max<int64_t>(record.ordinal(), 1) - 1;
    }

    stored::Epoch record;
    Job* job = nullptr;
    // While it is dynamically sharded and unfinished.
    std::unique_ptr<SplitLedger> splits;
    // In the order in which clients learn of them.
    std::vector<int64_t> tasks;
    std::vector<int64_t> pending_tasks;
    JoinVote vote;
    size_t unfinished_tasks = 0;
    // Those of the unfinished whose workers are absent.
    size_t suspended_tasks = 0;
    // Rises whenever clients should hear something new.
    int64_t edition = 1;
    // What clients were last told of the tasks, and the workers' edition then. Zero if out of date.
    absl::Cord listing;
    int64_t listed_at = 0;
    // Clients and pins.
    size_t holders = 0;
    // The clients that have sent a heartbeat.
    size_t readers = 0;
    // How many clients it has had in all. Unknown if an earlier dispatcher began it.
    std::optional<int64_t> clients_ever;
    // If not OK, what its heartbeats get, until its tasks change.
    absl::Status failure;
    absl::Time first_task_ended = absl::InfiniteFuture();
    absl::Time first_heartbeat = absl::InfiniteFuture();
    absl::Time last_release;
    EndWatch end_watch;
  };

  struct Task {
    bool unfinished() const {
      return stage == stored::Task::RUNNING || stage == stored::Task::PENDING;
    }
    // Such a task leaves only when its consumers agree on a round for that.
    bool known_to_consumers() const {
      return epoch->job->coordinated() && epoch->record.read() && stage == stored::Task::RUNNING;
    }

    Epoch* epoch = nullptr;
    Worker* worker = nullptr;
    stored::Task::Stage stage = stored::Task::RUNNING;
    int64_t order = 0;
    int64_t starting_round = 0;
    // To within a tick.
    absl::Time created = absl::InfinitePast();
    // The worker's time to make one element, or 0.
    double element_ns = 0;
    // By its worker's last heartbeat.
    bool unread = false;
  };

  struct Client {
    bool heard() const { return last_heard != absl::InfiniteFuture(); }

    Epoch* epoch = nullptr;
    // An iterator may sit unread for any time, so the clock starts at the first heartbeat.
    absl::Time last_heard = absl::InfiniteFuture();
    absl::Time added;
    // 0 for TensorFlow's reader.
    uint64_t trainer = 0;
    int64_t edition_told = 0;
    // The time between the elements that it wants, or 0.
    double element_ns = 0;
  };

  using TaskIds = absl::flat_hash_set<int64_t>;

  absl::Status UnknownId(std::string_view what, int64_t id, std::string_view usual_cause) const;
  absl::StatusOr<Epoch*> Begin(Job& job, const wire::GetOrCreateIterationRequest& request,
                               int64_t num_split_sources);
  Epoch& InsertEpoch(stored::Epoch record, Job& job, DatasetUse dataset);
  void NoteHeartbeat(int64_t client_id, Client& client, absl::Time now);
  absl::Cord ListTasks(const Epoch& epoch) const;
  void CountVote(Epoch& epoch, const wire::ClientHeartbeatRequest& request, absl::Time now);
  void SaveVote(Epoch& epoch);
  void NotifyClients(Epoch& epoch);
  void CloseSplits(Epoch& epoch);
  void Drop(Epoch& epoch, absl::Time now);
  void CountAsReader(const Client& client, int sign);
  void RemoveClient(int64_t client_id, absl::Time now);
  void DropLeftEpochs(const Epoch& later, absl::Time now);

  // Returns the job, which is another if the applicant has begun a new run.
  absl::StatusOr<Job*> AdmitToRun(Job& job, Applicant applicant, const RegisteredDataset& dataset,
                                  bool keep_id, absl::Time now);
  Applicant DescribeApplicant(const wire::GetOrCreateJobRequest& request, const Job& job,
                              absl::Time asked_at) const;
  void NoteSign(Job& job, absl::Time now);
  // Frees all of a job's epochs, and releases their clients.
  void DropEpochsOf(Job& job, absl::Time now);

  void OnTaskUnread(int64_t task_id, absl::Time now);
  void OnReachProbed(Worker& worker, const absl::Status& outcome, absl::Time now);

  // `avoid` holds ids that the worker has from an earlier dispatcher.
  int64_t AddTask(Epoch& epoch, Worker& worker, const TaskIds& avoid = {});
  int64_t Reissue(int64_t task_id, Worker& worker, absl::Time now);
  void LinkTask(int64_t task_id, const Task& task);
  void CountAsUnfinished(int64_t task_id, const Task& task, bool unfinished);
  void SetStage(int64_t task_id, stored::Task::Stage stage);
  void EraseTask(int64_t task_id, absl::Time now);
  void UnlinkTask(int64_t task_id);
  wire::TaskDef DescribeTask(int64_t task_id, size_t& inline_budget) const;
  // Null unless the task is unfinished and belongs to that run of a worker.
  Task* FindOwnTask(int64_t task_id, int64_t worker_uid);
  void FinishTask(int64_t task_id, absl::Time now);
  void AbandonTask(int64_t task_id, absl::Time now);
  // Ends an epoch that has nothing left to do, or finds workers for what is left.
  void CheckForEnd(Epoch& epoch, absl::Time now);
  bool NeedsMoreTasks(const Epoch& epoch) const;
  void AddFreshTasks(Epoch& epoch);
  void Finish(Epoch& epoch, absl::Time now);

  void UpdatePresence(Worker& worker, const wire::WorkerHeartbeatRequest& request, bool is_new,
                      absl::Time now);
  void SetPresence(Worker& worker, Worker::Presence presence);
  void GiveUpTasks(Worker& worker, bool may_return, absl::Time now);
  void GiveUpTask(int64_t task_id, bool may_return, absl::Time now);
  void HandOverShards(Worker& from, Worker& to, absl::Time now);
  void AddMissingTasks(Worker& worker, const TaskIds& held);
  void WarnOfWaitingShard(int64_t task_id);
  bool IsOverdue(const Worker& worker, absl::Time now) const;
  void NoticePause(absl::Time now);

  void NoteForecast(Epoch& epoch);
  void CountLoss(int64_t task_id, std::string_view cause);
  void CountStockLoss(Epoch& epoch, std::string_view cause);
  void AddLoss(Epoch& epoch, int64_t splits, std::string_view cause, std::string_view basis);

  bool HasLapsed(const Client& client, absl::Time now) const;
  void ReleaseSilentClients(absl::Time now);
  void CollectIdleEpochs(absl::Time now);
  void ForgetAbsentWorkers(absl::Time now);
  void EstimateWorkers();
  // For each unfinished epoch that has clients, the times at which they want elements.
  absl::flat_hash_map<const Epoch*, std::vector<double>> Demand() const;

  absl::Status CheckRoster(SavedState& saved);
  bool RestoreEpoch(const stored::Epoch& saved, absl::Time now);
  bool RestoreTask(const stored::Task& saved);
  bool RestoreClient(const stored::Client& saved, absl::Time now);
  bool RestoreSplits(const SavedState& saved);
  void CountSplitsInFlight();
  void Save(const Epoch& epoch);
  void SaveTask(int64_t task_id);
  void SaveClient(int64_t client_id);

  const Options options_;
  StateContext context_;
  // Its next_id is current only in the store.
  stored::Header header_;
  DatasetRegistry datasets_;
  JobTable jobs_;
  WorkerTable workers_;
  TrainerTable trainers_;
  // Ordered where they are walked, so that runs repeat.
  std::map<int64_t, Epoch> epochs_;
  absl::btree_map<int64_t, Client> clients_;
  absl::flat_hash_map<int64_t, Task> tasks_;
  int64_t estimated_workers_ = 0;
  absl::Time last_tick_ = absl::InfiniteFuture();
  absl::Time last_trainer_seen_;
  absl::Time watched_until_ = absl::InfinitePast();
};

}  // namespace feedline
