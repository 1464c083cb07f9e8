// The part of SnapshotManager that begins snapshots, recovers them and ends them.

#include <future>
#include <utility>

#include "absl/log/absl_log.h"
#include "absl/time/clock.h"
#include "engine/files.h"
#include "feedline/rpc_client.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/snapshot/coordinator/snapshot_manager.h"
#include "services/snapshot/format/snapshot_folder.h"

namespace feedline {
namespace {

constexpr int kMostCrashes = 3;
// After a failure of the file system or a source that may pass. The pause doubles, for 100 s in
// all.
constexpr int kMostReopenings = 10;
constexpr absl::Duration kFirstReopeningPause = absl::Milliseconds(100);
constexpr int kErrorFileTries = 30;
constexpr absl::Duration kErrorFilePause = absl::Seconds(10);

double UnixSecondsNow() { return absl::ToDoubleSeconds(absl::Now() - absl::UnixEpoch()); }

// Call it on a thread of the pool. It runs `change` on the loop, and waits until the change is
// durable.
absl::Status AwaitDurable(EventLoop& loop, Journal* journal, Callback change) {
  const auto outcome =
      std::make_shared<absl::Status>(absl::CancelledError("The dispatcher is shutting down."));
  // Never kept: dropping it is what wakes this thread, whether or not the callbacks ran.
  std::promise<void> promise;
  const std::future<void> dropped = promise.get_future();
  loop.Post([journal, outcome, change = std::move(change), promise = std::move(promise)]() mutable {
    std::move(change)();
    journal->WhenDurable([outcome, promise = std::move(promise)](const absl::Status& durable) {
      *outcome = durable;
    });
  });
  dropped.wait();
  return *outcome;
}

absl::StatusOr<snapshot::Tally> Complete(const snapshot::DealLog& log, Engine& engine,
                                         const std::string& path) {
  FL_RETURN_IF_ERROR(log.CheckWhole());
  FL_ASSIGN_OR_RETURN(const auto files, FilesFor(engine, path));
  return snapshot::MarkSnapshotDone(*files, {path});
}

}  // namespace

void SnapshotManager::Start() {
  for (const auto& [path, record] : records_) {
    if (record.owes_error_file()) {
      failing_.insert(path);
      WriteErrorFile(path, {}, kErrorFileTries, nullptr);
    }
    // A request that arrived before this call has opened its own.
    if (record.accepted() && live_.contains(path) && !live_.at(path).opened) Open({.path = path});
  }
}

// On one of gRPC's threads.
void SnapshotManager::Inspect(wire::SnapshotRequest request, Call<wire::Empty> call, bool is_new) {
  if (!control_.journal.enabled()) {
    std::move(call).Fail(absl::InvalidArgumentError(
        "tf.data distributed snapshot requires running tf.data service in the fault tolerant mode. "
        "Start the dispatcher with a work_dir."));
    return;
  }
  if (*inspections_ >= limits::kLiveSnapshots) {
    std::move(call).Fail(limits::Busy(limits::kLiveSnapshots, "requests for snapshots"));
    return;
  }
  ++*inspections_;
  control_.pool.RunInGroup(
      std::string(kKeyPrefix),
      [this, is_new, engine = engine_, root = root_, count = inspections_, loops = control_.loops,
       request = std::move(request), call = std::move(call)]() mutable {
        auto checked = snapshot::InspectRequest(std::move(request), *engine, root);
        --*count;
        if (!checked.ok()) {
          std::move(call).Fail(checked.status());
          return;
        }
        loops->control().Post(
            [this, is_new, checked = *std::move(checked), call = std::move(call)]() mutable {
              const absl::Status begun = Begin(std::move(checked), call, is_new);
              if (!begun.ok()) std::move(call).Fail(begun);
            });
      });
}

absl::Status SnapshotManager::Begin(snapshot::CheckedRequest checked, Call<wire::Empty>& call,
                                    bool is_new) {
  FL_RETURN_IF_ERROR(control_.why_not_serve());
  const std::string path = checked.request.path();
  const bool resume = checked.request.resume();
  const auto known = records_.find(path);
  const stored::Snapshot before = known == records_.end() ? stored::Snapshot() : known->second;
  const bool same = before.fingerprint() == checked.fingerprint;
  // One that has ended and been deleted leaves its path free.
  if (live_.contains(path) ||
      (before.accepted() && (checked.on_disk || before.owes_error_file()))) {
    if (!resume && (is_new || !same)) {
      control_.Reply(std::move(call),
                     absl::AlreadyExistsError(absl::StrCat(
                         "The snapshot at ", path,
                         " is already started or completed. Choose another path, or delete that "
                         "folder once the snapshot has ended.")));
    } else if (resume && !checked.may_resume && !same) {
      control_.Reply(std::move(call), snapshot::AnotherPipeline(path));
    } else if (before.accepted()) {
      control_.Reply(std::move(call), wire::Empty());
    } else if (auto& begin_calls = live_.at(path).begin_calls;
               begin_calls.size() < limits::kLiveSnapshots) {
      begin_calls.push_back(std::move(call));
    } else {
      return limits::Busy(limits::kLiveSnapshots, "requests for one snapshot");
    }
    return absl::OkStatus();
  }
  const bool interrupted = known != records_.end() && !before.accepted();
  if (checked.on_disk && !resume && !interrupted) return snapshot::AlreadyOnDisk(path);
  if (live_.size() >= limits::kLiveSnapshots)
    return limits::Busy(limits::kLiveSnapshots, "snapshots being written");
  if (known != records_.end()) ended_.erase(before.sequence());
  stored::Snapshot& record = records_[path] = {};
  record.mutable_status()->set_path(path);
  record.mutable_status()->set_began_unix_time(UnixSecondsNow());
  record.set_fingerprint(checked.fingerprint);
  *record.mutable_metadata() = checked.request.metadata();
  record.set_crashes(interrupted && same ? before.crashes() : 0);
  record.set_sequence(next_sequence_++);
  live_[path].begin_calls.push_back(std::move(call));
  Open({path, std::move(checked.request), interrupted});
  return absl::OkStatus();
}

void SnapshotManager::Open(snapshot::OpenPlan plan) {
  if (stopping_) return;
  assignments_.Suspend(plan.path);
  if (!ticking_) Tick();
  plan.guard_build = GuardFor(plan.path);
  plan.workers = workforce_();
  plan.allow_differing_replay = allow_differing_replay_;
  Live& live = live_.at(plan.path);
  live.opened = true;
  live.files.Run(
      control_.pool, [this, plan = std::move(plan), engine = engine_, loops = control_.loops] {
        loops->control().Post(
            [this, path = plan.path, opened = snapshot::OpenSnapshot(plan, engine)]() mutable {
              OnOpened(path, std::move(opened));
            });
      });
}

// For as long as the build lasts, the journal records it as a crash. That also records the path
// before anything is written there.
std::function<absl::Status(absl::FunctionRef<void()>)> SnapshotManager::GuardFor(
    const std::string& path) {
  return [this, path, crashes = records_.at(path).crashes(), suspects = suspects_,
          loops = control_.loops, journal = &control_.journal](absl::FunctionRef<void()> build) {
    if (crashes >= kMostCrashes) {
      return absl::FailedPreconditionError(absl::StrCat(
          "The dispatcher died ", crashes,
          " times while it built this snapshot's dataset. See its log, and its memory."));
    }
    const auto count = [&](int value) {
      return AwaitDurable(loops->control(), journal, [this, path, value] {
        records_.at(path).set_crashes(value);
        Store(path);
      });
    };
    std::unique_lock alone(*suspects, std::defer_lock);
    if (crashes > 0) alone.lock();
    const absl::Status counted = count(crashes + 1);
    if (counted.ok()) build();
    const absl::Status cleared = count(counted.ok() ? 0 : crashes);
    return counted.ok() ? cleared : counted;
  };
}

void SnapshotManager::OnOpened(const std::string& path,
                               absl::StatusOr<snapshot::OpenedSnapshot> opened) {
  Live& live = live_.at(path);
  if (opened.ok()) live.log = std::move(opened->log);
  if (stopping_) {
    CloseLog(live);
    return;
  }
  stored::Snapshot& record = records_.at(path);
  std::vector<Call<wire::Empty>> begin_calls = std::exchange(live.begin_calls, {});
  if (!opened.ok() && record.accepted()) {
    OnFault(path, opened.status());
  } else if (!opened.ok()) {
    Remove(path);
    Forget(path);
  } else {
    if (!record.accepted()) record.set_taken_over(opened->existed);
    record.set_accepted(true);
    if (const std::optional<absl::Status>& outcome = opened->outcome; outcome.has_value()) {
      Retire(path, *outcome, opened->total);
    } else {
      ABSL_LOG(INFO) << (opened->existed ? "Resuming" : "Beginning") << " the snapshot at " << path;
      *record.mutable_metadata() = opened->definition.metadata();
      Store(path);
      live.sources = std::deque<SerialExecutor>(opened->definition.num_sources());
      const absl::Time patient_until =
          record.taken_over() ? control_.Now() + takeover_patience_ : absl::InfinitePast();
      // Until the journal has it, the folder must stay one that a retry can make again.
      control_.journal.WhenDurable([this, path, log = live.log, definition = opened->definition,
                                    streams = opened->streams,
                                    patient_until](const absl::Status& /*durable*/) {
        if (!IsCurrent(path, log)) return;
        assignments_.Open(definition, streams, patient_until);
        live_.at(path).steady = true;
        WakeWaiting(live_.at(path));
        CarryOutOrders();
      });
    }
  }
  for (Call<wire::Empty>& call : begin_calls) {
    control_.Reply(std::move(call),
                   opened.ok() ? absl::StatusOr<wire::Empty>(wire::Empty()) : opened.status());
  }
}

void SnapshotManager::OnFault(const std::string& path, const absl::Status& fault,
                              const Waiter& waiter) {
  if (stopping_) return;
  Live& live = live_.at(path);
  if (live.log != nullptr &&
      live.log->dealt() > std::exchange(live.dealt_at_fault, live.log->dealt()))
    live.reopenings = 0;
  if (!IsRetryable(fault) || live.reopenings >= kMostReopenings) {
    Fail(path,
         {fault.code(),
          absl::StrCat("The dispatcher cannot go on with the snapshot: ", fault.message())},
         waiter);
    return;
  }
  ABSL_LOG(WARNING) << "Will read the snapshot at " << path << " again, after: " << fault;
  Reopen(path, kFirstReopeningPause * (1 << live.reopenings++));
}

void SnapshotManager::Reopen(const std::string& path, absl::Duration pause) {
  Live& live = live_.at(path);
  CloseLog(live);
  live.steady = false;
  assignments_.Suspend(path);
  control_.loop().PostAfter(pause, [this, path] { Open({.path = path}); });
}

void SnapshotManager::Finish(const std::string& path, const Waiter& waiter) {
  Live& live = live_.at(path);
  live.steady = false;
  live.files.Run(control_.pool,
                 [this, path, waiter, log = live.log, engine = engine_, loops = control_.loops] {
                   log->Close();
                   const absl::StatusOr<snapshot::Tally> total = Complete(*log, *engine, path);
                   loops->control().Post([this, path, waiter, log, total] {
                     if (!IsCurrent(path, log)) return;
                     if (total.ok()) {
                       Retire(path, absl::OkStatus(), *total);
                     } else {
                       OnFault(path, total.status(), waiter);
                     }
                   });
                 });
}

void SnapshotManager::Fail(const std::string& path, const absl::Status& failure,
                           const Waiter& waiter) {
  const SerialExecutor executor = live_.at(path).files;
  records_.at(path).set_owes_error_file(true);
  Retire(path, failure, std::nullopt);
  failing_.insert(path);
  // Afterwards, so that a restart never resumes a snapshot whose checkpoints are gone.
  control_.journal.WhenDurable([this, path, executor, waiter](const absl::Status& /*durable*/) {
    WriteErrorFile(path, executor, kErrorFileTries, waiter);
  });
}

void SnapshotManager::WriteErrorFile(const std::string& path, SerialExecutor executor,
                                     int tries_left, const Waiter& waiter) {
  if (stopping_ || !records_.contains(path)) return;
  executor.Run(control_.pool, [this, path, tries_left, waiter, record = records_.at(path),
                               engine = engine_, loops = control_.loops] {
    const absl::Status failure(static_cast<absl::StatusCode>(record.status().error_code()),
                               record.status().note());
    const auto files = FilesFor(*engine, path);
    const absl::Status written =
        files.ok() ? snapshot::MarkSnapshotFailed(**files, {path}, failure, record.metadata())
                   : files.status();
    ABSL_LOG_IF(WARNING, !written.ok()) << "Cannot write the snapshot's ERROR: " << written;
    loops->control().Post(
        [this, path, tries_left, waiter, again = !written.ok() && tries_left > 1] {
          failing_.erase(path);
          if (again) {
            control_.loop().PostAfter(kErrorFilePause, [this, path, tries_left] {
              WriteErrorFile(path, {}, tries_left - 1, nullptr);
            });
          } else if (const auto known = records_.find(path); known != records_.end()) {
            known->second.set_owes_error_file(false);
            known->second.clear_metadata();
            Store(path);
          }
        });
  });
}

void SnapshotManager::Retire(const std::string& path, const absl::Status& outcome,
                             std::optional<snapshot::Tally> total) {
  stored::Snapshot& record = records_.at(path);
  wire::SnapshotStatus& status = *record.mutable_status();
  status = DescribeOne(path).value_or(status);
  status.set_state(outcome.ok() ? wire::SnapshotStatus::DONE : wire::SnapshotStatus::FAILED);
  status.set_note(snapshot::AsShortText(outcome.message()));
  status.set_error_code(static_cast<int>(outcome.code()));
  status.set_streams_open(0);
  status.set_stuck(false);
  status.set_ended_unix_time(UnixSecondsNow());
  if (total.has_value()) {
    status.set_elements(total->elements);
    status.set_bytes(total->bytes);
  }
  *record.mutable_streams() = assignments_.StreamsOf(path);
  if (!record.owes_error_file()) record.clear_metadata();
  record.set_sequence(next_sequence_++);
  ended_[record.sequence()] = path;
  Store(path);
  ABSL_LOG_IF(INFO, outcome.ok()) << "The snapshot at " << path << " is done";
  ABSL_LOG_IF(WARNING, !outcome.ok()) << "The snapshot at " << path << " has failed: " << outcome;
  CloseLog(live_.at(path));
  Remove(path);
  while (ended_.size() > limits::kEndedSnapshots) Forget(ended_.extract(ended_.begin()).mapped());
}

void SnapshotManager::Remove(const std::string& path) {
  WakeWaiting(live_.at(path));
  assignments_.Remove(path);
  live_.erase(path);
}

void SnapshotManager::CloseLog(Live& live) {
  if (live.log != nullptr)
    live.files.Run(control_.pool, [log = std::exchange(live.log, nullptr)] { log->Close(); });
}

void SnapshotManager::Store(const std::string& path) {
  control_.journal.Put(absl::StrCat(kKeyPrefix, path), records_.at(path).SerializeAsString());
  control_.journal.Flush();
}

void SnapshotManager::Forget(const std::string& path) {
  records_.erase(path);
  failing_.erase(path);
  control_.journal.Erase(absl::StrCat(kKeyPrefix, path));
  control_.journal.Flush();
}

}  // namespace feedline
