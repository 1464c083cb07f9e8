#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "feedline/dispatcher.h"
#include "feedline/engine.h"
#include "feedline/mutex.h"
#include "feedline/service.h"
#include "feedline/stored/snapshot.pb.h"
#include "feedline/wire/dispatcher.pb.h"
#include "feedline/wire/snapshot_status.pb.h"
#include "reactor/loop/serial_executor.h"
#include "services/journal/control_loop.h"
#include "services/snapshot/coordinator/open_snapshot.h"
#include "services/snapshot/coordinator/stream_assignments.h"
#include "services/snapshot/coordinator/version_requests.h"

namespace feedline {

// The dispatcher's side of distributed snapshots. It carries requests to the stream assignments and
// to each snapshot's log, and their file work to the pool. Used only on the control loop,
// once constructed.
class SnapshotManager {
 public:
  // Its keys in the journal begin with this.
  static constexpr std::string_view kKeyPrefix = "snapshot/";

  // Adds its methods to `service`. `saved` holds its own records.
  SnapshotManager(ControlLoop& control, Service& service, const DispatcherConfig& config,
                  std::shared_ptr<Engine> engine, const Records& saved,
                  snapshot::StreamAssignments::IsAbsent is_absent,
                  std::function<snapshot::Workforce()> workforce);

  // Call it once peers can be heard.
  void Start();

  // Call it for each GetVersion, from any thread.
  void NoteVersionRequest(std::string peer) { version_requests_.Note(std::move(peer)); }

  // Adds the worker's streams to the answer to a heartbeat that has been accepted, and sends it.
  void Answer(const wire::WorkerHeartbeatRequest& request, wire::WorkerHeartbeatResponse response,
              Call<wire::WorkerHeartbeatResponse> call);

  // Whether a snapshot is being written, so that the dispatcher is not idle.
  bool busy() const { return !live_.empty(); }

  // Those being written, and the latest that have ended.
  std::vector<wire::SnapshotStatus> Describe() const;

  // Cancels the parked calls, and the work on the pool.
  void CancelWaits();

 private:
  // This is what the manager keeps for a snapshot that is being written.
  struct Live {
    // Null while the folder is being read.
    std::shared_ptr<snapshot::DealLog> log;
    // Runs the work on the snapshot's files. Each source has an executor of its own, since a source
    // may block for any time.
    SerialExecutor files;
    std::deque<SerialExecutor> sources;
    // Requests to begin it.
    std::vector<Call<wire::Empty>> begin_calls;
    // False while the snapshot's folder is being read, or is being marked as done. Requests that
    // depend on the snapshot's state wait meanwhile, and are then tried again.
    bool steady = false;
    std::vector<Callback> waiting;
    // Open has been called.
    bool opened = false;
    // Since work was last dealt.
    int reopenings = 0;
    int64_t dealt_at_fault = 0;
  };
  // The callback runs on the loop when the last holder lets go, unless it has been taken out.
  using Waiter = std::shared_ptr<Callback>;

  // In snapshot_lifecycle.cc.
  void Inspect(wire::SnapshotRequest request, Call<wire::Empty> call, bool is_new);
  // This takes the call, unless it returns an error.
  absl::Status Begin(snapshot::CheckedRequest checked, Call<wire::Empty>& call, bool is_new);
  void Open(snapshot::OpenPlan plan);
  std::function<absl::Status(absl::FunctionRef<void()>)> GuardFor(const std::string& path);
  void OnOpened(const std::string& path, absl::StatusOr<snapshot::OpenedSnapshot> opened);
  void OnFault(const std::string& path, const absl::Status& fault, const Waiter& waiter = nullptr);
  void Reopen(const std::string& path, absl::Duration pause);
  void Finish(const std::string& path, const Waiter& waiter);
  void Fail(const std::string& path, const absl::Status& failure, const Waiter& waiter = nullptr);
  void WriteErrorFile(const std::string& path, SerialExecutor executor, int tries_left,
                      const Waiter& waiter);
  void Retire(const std::string& path, const absl::Status& outcome,
              std::optional<snapshot::Tally> total);
  void Remove(const std::string& path);
  void CloseLog(Live& live);
  void Store(const std::string& path);
  void Forget(const std::string& path);

  void AddHandlers(Service& service);
  void Cancel(const std::string& path, Call<wire::Empty> call);
  Waiter OnLoopWhenDropped(Callback then) const;
  void CarryOutOrders(const Waiter& waiter = nullptr);
  void Tick();
  // Gives `call` to the method `take` once the snapshot is steady or over.
  template <typename Response, typename Take>
  void WhenSteady(const std::string& path, Call<Response> call, Take take);
  void WakeWaiting(Live& live);
  // Fails unless the snapshot is being written, and its log is of this kind.
  template <typename Log>
  absl::StatusOr<std::shared_ptr<Log>> FindLog(const std::string& path) const;
  // `work` takes the log, and returns the response or an error. It runs on the source's executor,
  // or without one on that of the files.
  template <typename Log, typename Response, typename Work>
  void AskLog(const std::string& path, std::optional<int64_t> source, Call<Response> call,
              Work work);
  void UseLedger(const wire::SnapshotLedgerRequest& request,
                 Call<wire::SnapshotLedgerResponse> call);
  // Whether news from a job that used `log` still applies.
  bool IsCurrent(const std::string& path, const std::shared_ptr<snapshot::DealLog>& log) const;
  absl::StatusOr<wire::SnapshotStatus> DescribeOne(const std::string& path) const;
  void ListStreams(const std::string& path, Call<wire::GetSnapshotStreamsResponse> call);

  ControlLoop& control_;
  const std::shared_ptr<Engine> engine_;
  const std::string root_;
  const bool allow_differing_replay_;
  const std::function<snapshot::Workforce()> workforce_;
  // How long the workers of a previous dispatcher have to show themselves, before their streams are
  // adopted.
  const absl::Duration takeover_patience_;
  snapshot::VersionRequests version_requests_;
  const std::shared_ptr<std::atomic<size_t>> inspections_ = std::make_shared<std::atomic<size_t>>();
  // Datasets that may have crashed the dispatcher are built one at a time, to find out which.
  const std::shared_ptr<Mutex> suspects_ = std::make_shared<Mutex>();

  snapshot::StreamAssignments assignments_;
  // As in the journal, by path.
  std::map<std::string, stored::Snapshot> records_;
  std::map<std::string, Live> live_;
  // These have failed, and the first try at their ERROR file is under way.
  std::set<std::string> failing_;
  // The paths of the other records, by sequence.
  std::map<int64_t, std::string> ended_;
  int64_t next_sequence_ = 0;
  bool ticking_ = false;
  bool stopping_ = false;
};

}  // namespace feedline
