#include "services/snapshot/coordinator/snapshot_manager.h"

#include <algorithm>
#include <utility>

#include "absl/log/absl_log.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/common/settings.h"
#include "services/snapshot/coordinator/split_log.h"
#include "services/snapshot/coordinator/unit_log.h"
#include "transfer/snapshot_methods.h"

namespace feedline {
namespace {

using snapshot::SplitLog;
using snapshot::StreamAssignments;
using snapshot::UnitLog;

constexpr int64_t kDefaultStreamsPerWorker = 3;
// Three heartbeats of TensorFlow's workers.
constexpr absl::Duration kDefaultTakeoverPatience = absl::Seconds(90);
constexpr absl::Duration kOrphanCheckInterval = absl::Milliseconds(250);
// A heartbeat waits no longer for the files that it has caused, since it carries trainers' tasks.
constexpr absl::Duration kLongestHeartbeatWait = absl::Seconds(1);
// Heartbeats bring progress, and take orphans away.
constexpr int64_t kBusyHeartbeatMs = 1000;
constexpr int64_t kEagerHeartbeatMs = 10;

absl::Status UnknownSnapshot(std::string_view path) {
  return absl::InvalidArgumentError(
      absl::StrCat("The dispatcher does not know of a snapshot at ", path.substr(0, 1024),
                   ". Give the path just as it was given when the snapshot began."));
}

absl::StatusOr<StreamAssignments::Heartbeat> DecodeHeartbeat(
    const wire::WorkerHeartbeatRequest& request) {
  StreamAssignments::Heartbeat worker{request.worker_address(), request.is_feedline(),
                                      request.intent() == wire::WorkerHeartbeatRequest::STAY};
  if (request.snapshot_task_progress().size() > limits::kLiveSnapshots) {
    return absl::InvalidArgumentError(
        absl::StrCat("The worker reports on ", request.snapshot_task_progress().size(),
                     " snapshots, and the most is ", limits::kLiveSnapshots, "."));
  }
  for (const auto& [path, bytes] : request.snapshot_task_progress()) {
    wire::SnapshotTaskProgress& report = worker.reports.emplace_back();
    if (!report.ParseFromString(bytes))
      return absl::InvalidArgumentError("The heartbeat's snapshot_task_progress does not parse.");
    if (!request.is_feedline()) report.mutable_snapshot_task()->set_base_path(path);
  }
  return worker;
}

}  // namespace

SnapshotManager::SnapshotManager(ControlLoop& control, Service& service,
                                 const DispatcherConfig& config, std::shared_ptr<Engine> engine,
                                 const Records& saved, StreamAssignments::IsAbsent is_absent,
                                 std::function<snapshot::Workforce()> workforce)
    : control_(control),
      engine_(std::move(engine)),
      root_(config.snapshot_root),
      allow_differing_replay_(config.allow_differing_replay),
      workforce_(std::move(workforce)),
      takeover_patience_(MillisecondsOr(config.worker_timeout_ms, kDefaultTakeoverPatience)),
      assignments_(config.worker_max_concurrent_snapshots > 0
                       ? config.worker_max_concurrent_snapshots
                       : kDefaultStreamsPerWorker,
                   std::move(is_absent)) {
  for (const auto& [key, value] : saved) {
    stored::Snapshot record;
    if (!record.ParseFromString(*value)) {
      ABSL_LOG(WARNING) << "Skipping the journal's record " << key << ", which does not parse";
      continue;
    }
    const std::string path = key.substr(kKeyPrefix.size());
    next_sequence_ = std::max(next_sequence_, record.sequence() + 1);
    if (record.accepted() && record.status().state() == wire::SnapshotStatus::WRITING) {
      live_[path];
      assignments_.Suspend(path);
    } else {
      ended_[record.sequence()] = path;
    }
    records_[path] = std::move(record);
  }
  AddHandlers(service);
}

template <typename Log>
absl::StatusOr<std::shared_ptr<Log>> SnapshotManager::FindLog(const std::string& path) const {
  const auto live = live_.find(path);
  if (live == live_.end()) {
    if (!DescribeOne(path).ok()) return UnknownSnapshot(path);
    return absl::InternalError(absl::StrCat(
        "The snapshot at ", path, " has ended, so the assignment is no longer available."));
  }
  if (live->second.log == nullptr)
    return absl::UnavailableError(
        absl::StrCat("The dispatcher is still reading the snapshot at ", path, "."));
  if (auto log = std::dynamic_pointer_cast<Log>(live->second.log)) return log;
  return absl::FailedPreconditionError(
      absl::StrCat("The snapshot at ", path,
                   " is not divided as the worker expects. Run the same release everywhere."));
}

template <typename Log, typename Response, typename Work>
void SnapshotManager::AskLog(const std::string& path, std::optional<int64_t> source,
                             Call<Response> call, Work work) {
  const absl::StatusOr<std::shared_ptr<Log>> found = FindLog<Log>(path);
  const auto executor = [&]() -> absl::StatusOr<SerialExecutor*> {
    FL_RETURN_IF_ERROR(found.status());
    Live& live = live_.at(path);
    if (source.has_value() && (*source < 0 || *source >= std::ssize(live.sources))) {
      return absl::InvalidArgumentError(absl::StrCat(
          "source_index is ", *source, ", but the dataset has ", live.sources.size(), " sources."));
    }
    SerialExecutor& chosen = source.has_value() ? live.sources[*source] : live.files;
    if (chosen.waiting() >= limits::kParkedCalls)
      return limits::Busy(limits::kParkedCalls, "calls waiting for one snapshot");
    return &chosen;
  }();
  if (!executor.ok()) {
    std::move(call).Fail(executor.status());
    return;
  }
  // The log's files are its own journal, so the answer need not come back to the loop.
  (*executor)->Run(control_.pool, [this, path, loops = control_.loops, log = *found,
                                   call = std::move(call), work = std::move(work)]() mutable {
    if (call.cancelled()) return;
    const absl::StatusOr<Response> response = work(*log);
    std::move(call).Finish(response);
    if (response.ok()) return;
    loops->control().Post([this, path, log, fault = log->fault()] {
      if (!fault.ok() && IsCurrent(path, log)) OnFault(path, fault);
    });
  });
}

// Requests are taken here and stored on the pool, so those that come during one write share the
// next.
void SnapshotManager::UseLedger(const wire::SnapshotLedgerRequest& request,
                                Call<wire::SnapshotLedgerResponse> call) {
  const auto found = FindLog<UnitLog>(request.base_path());
  absl::StatusOr<UnitLog::Answer> answer =
      found.ok() ? (*found)->Take(request, workforce_().size) : found.status();
  AskLog<UnitLog>(
      request.base_path(), std::nullopt, std::move(call),
      [answer = std::move(answer)](UnitLog& log) -> absl::StatusOr<wire::SnapshotLedgerResponse> {
        FL_RETURN_IF_ERROR(answer.status());
        FL_RETURN_IF_ERROR(log.Store(answer->revision));
        return answer->response;
      });
}

bool SnapshotManager::IsCurrent(const std::string& path,
                                const std::shared_ptr<snapshot::DealLog>& log) const {
  const auto live = live_.find(path);
  return live != live_.end() && live->second.log == log;
}

void SnapshotManager::AddHandlers(Service& service) {
  service.Handle(methods::kSnapshot, [this](auto request, auto call) {
    const bool is_new = version_requests_.Take(call.peer());
    Inspect(std::move(request), std::move(call), is_new);
  });
  control_.Serve(service, methods::kGetSnapshotSplit, [this](const auto& wanted, auto call) {
    AskLog<SplitLog>(wanted.base_path(), wanted.source_index(), std::move(call),
                     [wanted](SplitLog& log) { return log.Deal(wanted); });
  });
  control_.Serve(service, methods::kUseSnapshotLedger,
                 std::bind_front(&SnapshotManager::UseLedger, this));
  control_.Serve(service, methods::kSyncSnapshotSplits, [this](const auto& request, auto call) {
    AskLog<SplitLog>(request.base_path(), std::nullopt, std::move(call),
                     [request](SplitLog& log) -> absl::StatusOr<wire::Empty> {
                       FL_RETURN_IF_ERROR(log.Sync(request));
                       return wire::Empty();
                     });
  });
  control_.Serve(service, methods::kGetSnapshotStreams, [this](const auto& request, auto call) {
    WhenSteady(request.path(), std::move(call), &SnapshotManager::ListStreams);
  });
  control_.Serve(service, methods::kCancelSnapshot, [this](const auto& request, auto call) {
    WhenSteady(request.path(), std::move(call), &SnapshotManager::Cancel);
  });
  control_.Serve(service, methods::kDescribeSnapshot, [this](const auto& request, auto call) {
    control_.Reply(std::move(call), DescribeOne(request.path()));
  });
}

void SnapshotManager::Answer(const wire::WorkerHeartbeatRequest& request,
                             wire::WorkerHeartbeatResponse response,
                             Call<wire::WorkerHeartbeatResponse> call) {
  if (live_.empty()) {
    control_.Reply(std::move(call), std::move(response));
    return;
  }
  // These were divided before any worker was there, and must now be divided another way.
  if (workforce_().only_stock()) {
    for (const std::string& path : assignments_.AwaitingFeedlineWorkers())
      Reopen(path, absl::ZeroDuration());
  }
  absl::StatusOr<StreamAssignments::Heartbeat> worker = DecodeHeartbeat(request);
  const absl::StatusOr<bool> eager =
      worker.ok() ? assignments_.Hear(*worker, control_.Now()) : worker.status();
  if (!eager.ok()) {
    CarryOutOrders();
    control_.Reply(std::move(call), eager.status());
    return;
  }
  const int64_t soon = *eager ? kEagerHeartbeatMs : kBusyHeartbeatMs;
  if (response.next_heartbeat_ms() == 0 || response.next_heartbeat_ms() > soon)
    response.set_next_heartbeat_ms(soon);
  Callback reply = [this, worker = *std::move(worker), response = std::move(response),
                    call = std::move(call)]() mutable {
    // An answer without its streams would make the worker drop them.
    if (stopping_) return;
    for (const wire::SnapshotTaskDef& task : assignments_.TasksOf(worker))
      response.add_snapshot_tasks(task.SerializeAsString());
    control_.Reply(std::move(call), std::move(response));
  };
  if (!assignments_.has_orders()) {
    std::move(reply)();
    return;
  }
  const Waiter waiter = OnLoopWhenDropped(std::move(reply));
  control_.loop().PostAfter(kLongestHeartbeatWait, [late = std::weak_ptr(waiter)] {
    if (const Waiter held = late.lock()) std::exchange(*held, nullptr)();
  });
  CarryOutOrders(waiter);
}

// Its last holder may be a job on the pool.
SnapshotManager::Waiter SnapshotManager::OnLoopWhenDropped(Callback then) const {
  return {new Callback(std::move(then)), [loops = control_.loops](Callback* left) {
            if (*left != nullptr) loops->control().Post(std::move(*left));
            delete left;
          }};
}

void SnapshotManager::CarryOutOrders(const Waiter& waiter) {
  using Kind = StreamAssignments::Order::Kind;
  for (const StreamAssignments::Order& order : assignments_.TakeOrders()) {
    if (order.kind == Kind::kFinish) Finish(order.path, waiter);
    if (order.kind == Kind::kFail) Fail(order.path, order.failure, waiter);
    if (order.kind != Kind::kAssign) continue;
    ABSL_LOG(INFO) << "Stream " << order.stream << " of the snapshot at " << order.path
                   << " goes to " << order.owner;
    Live& live = live_.at(order.path);
    live.files.Run(control_.pool, [this, order, waiter, loops = control_.loops, log = live.log] {
      const bool assigned = log->Assign(order.stream, order.owner).ok();
      loops->control().Post([this, order, waiter, log, assigned, fault = log->fault()] {
        if (!IsCurrent(order.path, log)) return;
        if (assigned) assignments_.OnAssigned(order.path, order.stream, order.owner);
        if (!fault.ok()) OnFault(order.path, fault, waiter);
      });
    });
  }
}

void SnapshotManager::Tick() {
  ticking_ = busy();
  if (!ticking_) return;
  assignments_.Tick(control_.Now());
  control_.loop().PostAfter(kOrphanCheckInterval, [this] { Tick(); });
}

absl::StatusOr<wire::SnapshotStatus> SnapshotManager::DescribeOne(const std::string& path) const {
  const auto record = records_.find(path);
  if (record == records_.end() || !record->second.accepted()) return UnknownSnapshot(path);
  const auto live = live_.find(path);
  if (live == live_.end()) {
    wire::SnapshotStatus ended = record->second.status();
    // Whoever hears of a failure may load the folder or delete it at once.
    if (failing_.contains(path)) {
      ended.set_state(wire::SnapshotStatus::WRITING);
      ended.clear_error_code();
      ended.clear_ended_unix_time();
      ended.set_note("Marking its folder as failed");
    }
    return ended;
  }
  wire::SnapshotStatus status = assignments_.Describe(path, control_.Now());
  status.set_began_unix_time(record->second.status().began_unix_time());
  if (live->second.log != nullptr) live->second.log->Describe(status);
  return status;
}

template <typename Response, typename Take>
void SnapshotManager::WhenSteady(const std::string& path, Call<Response> call, Take take) {
  const auto live = live_.find(path);
  if (live == live_.end() || live->second.steady) {
    (this->*take)(path, std::move(call));
  } else if (stopping_) {
    std::move(call).Fail(absl::CancelledError("The dispatcher is shutting down."));
  } else if (live->second.waiting.size() >= limits::kParkedCalls) {
    std::move(call).Fail(limits::Busy(limits::kParkedCalls, "calls waiting for one snapshot"));
  } else {
    live->second.waiting.emplace_back([this, take, path, call = std::move(call)]() mutable {
      if (!call.cancelled()) WhenSteady(path, std::move(call), take);
    });
  }
}

void SnapshotManager::WakeWaiting(Live& live) {
  for (Callback& request : std::exchange(live.waiting, {}))
    control_.loop().Post(std::move(request));
}

void SnapshotManager::ListStreams(const std::string& path,
                                  Call<wire::GetSnapshotStreamsResponse> call) {
  absl::StatusOr<wire::GetSnapshotStreamsResponse> streams = UnknownSnapshot(path);
  if (DescribeOne(path).ok())
    streams = live_.contains(path) ? assignments_.StreamsOf(path) : records_.at(path).streams();
  control_.Reply(std::move(call), std::move(streams));
}

void SnapshotManager::Cancel(const std::string& path, Call<wire::Empty> call) {
  const absl::StatusOr<wire::SnapshotStatus> status = DescribeOne(path);
  if (!status.ok()) {
    control_.Reply(std::move(call), status.status());
  } else if (status->state() == wire::SnapshotStatus::DONE) {
    control_.Reply(std::move(call),
                   absl::FailedPreconditionError(absl::StrCat(
                       "The snapshot at ", path,
                       " is complete, so it cannot be cancelled. To be rid of it, delete its "
                       "folder.")));
  } else if (!live_.contains(path)) {
    control_.Reply(std::move(call), wire::Empty());
  } else {
    // The answer follows the ERROR file, so that the caller may delete the folder at once.
    Callback reply = [this, call = std::move(call)]() mutable {
      control_.Reply(std::move(call), wire::Empty());
    };
    Fail(path,
         absl::CancelledError(
             "The snapshot was cancelled. Delete its folder to use the path again."),
         OnLoopWhenDropped(std::move(reply)));
  }
}

std::vector<wire::SnapshotStatus> SnapshotManager::Describe() const {
  std::vector<wire::SnapshotStatus> statuses;
  const auto add = [&](const std::string& path) {
    if (auto status = DescribeOne(path); status.ok()) statuses.push_back(*std::move(status));
  };
  for (const auto& [path, live] : live_) add(path);
  const size_t most = statuses.size() + limits::kListedEndedSnapshots;
  for (auto latest = ended_.rbegin(); latest != ended_.rend() && statuses.size() < most; ++latest)
    add(latest->second);
  return statuses;
}

void SnapshotManager::CancelWaits() {
  stopping_ = true;
  for (auto& [path, live] : live_) {
    live.begin_calls.clear();
    live.waiting.clear();
    CloseLog(live);
  }
}

}  // namespace feedline
