#include "services/worker/server/snapshot_writers.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "feedline/mutex.h"
#include "services/common/limits.h"
#include "services/snapshot/writer/split_run.h"
#include "services/snapshot/writer/stream_writer.h"
#include "services/worker/runtime/dispatcher_calls.h"
#include "services/worker/server/unit_run.h"
#include "transfer/snapshot_methods.h"

namespace feedline {
namespace {

constexpr int64_t kDefaultChunkBytes = int64_t{6} << 30U;
constexpr int kMostChunkHelpers = 16;
// Of the memory limit, for each stream's autotuned buffers.
constexpr size_t kSnapshotMemoryDivisor = 8;

// Makes a stream's calls to the dispatcher, which may be Feedline's or TensorFlow's.
class DispatcherDesk final : public snapshot::SplitClient {
 public:
  DispatcherDesk(WorkerRuntime& runtime, bool is_feedline)
      : runtime_(runtime), is_feedline_(is_feedline) {}

  void UseLedger(const wire::SnapshotLedgerRequest& request, std::stop_token cancel,
                 std::function<void(UnitRun::Response)> done) {
    runtime_.client.Send(runtime_.dispatcher, methods::kUseSnapshotLedger, request,
                         Patiently(std::move(cancel)),
                         [done = std::move(done)](UnitRun::Response response) {
                           if (!response.ok()) response = OrRestart(response.status());
                           done(std::move(response));
                         });
  }

  absl::StatusOr<wire::GetSnapshotSplitResponse> Ask(const wire::GetSnapshotSplitRequest& request,
                                                     std::stop_token cancel) override {
    CallOptions options = Patiently(std::move(cancel));
    // A repeated call would hold one more of that dispatcher's threads.
    if (!is_feedline_) options.attempt_timeout = absl::InfiniteDuration();
    auto response = runtime_.client.SendAndWait(runtime_.dispatcher, methods::kGetSnapshotSplit,
                                                request, std::move(options));
    if (!response.ok()) return OrRestart(response.status());
    return response;
  }

  absl::Status Sync(const wire::SyncSnapshotSplitsRequest& request,
                    std::stop_token cancel) override {
    if (!is_feedline_) return absl::OkStatus();
    return OrRestart(runtime_.client
                         .SendAndWait(runtime_.dispatcher, methods::kSyncSnapshotSplits, request,
                                      Patiently(std::move(cancel)))
                         .status());
  }

  void set_is_feedline(bool is_feedline) { is_feedline_ = is_feedline; }

 private:
  // A snapshot waits for its dispatcher for as long as the worker does.
  static CallOptions Patiently(std::stop_token cancel) {
    return {.attempt_timeout = kAttemptTimeout,
            .retry_for = absl::InfiniteDuration(),
            .cancel = std::move(cancel)};
  }

  // Failures after which the writer should go back to its last commit. Its task has been overtaken,
  // or the dispatcher has lost splits in a power cut, or TensorFlow's has taken its place.
  static absl::Status OrRestart(const absl::Status& status) {
    const bool restart = absl::IsOutOfRange(status) || absl::IsUnimplemented(status);
    return restart ? absl::AbortedError(status.message()) : status;
  }

  WorkerRuntime& runtime_;
  std::atomic<bool> is_feedline_;
};

std::unique_ptr<snapshot::StreamRun> NewStreamRun(const std::shared_ptr<WorkerRuntime>& runtime,
                                                  const std::shared_ptr<DispatcherDesk>& desk,
                                                  const wire::SnapshotTaskDef& task,
                                                  std::shared_ptr<Files> files,
                                                  std::stop_token cancel) {
  if (task.has_units()) {
    return std::make_unique<UnitRun>(
        UnitRun::Options{.engine = runtime->options.engine,
                         .loop = {runtime, &runtime->loops.control()},
                         .send = std::bind_front(&DispatcherDesk::UseLedger, desk),
                         .task = task,
                         .worker_uid = runtime->uid,
                         .cancel = std::move(cancel)});
  }
  return std::make_unique<snapshot::SplitRun>(
      snapshot::SplitRun::Options{.engine = runtime->options.engine,
                                  .files = std::move(files),
                                  .dispatcher = desk,
                                  .task = task,
                                  .cancel = std::move(cancel)});
}

}  // namespace

struct SnapshotWriters::State : std::enable_shared_from_this<State> {
  // The path, the stream and the owner.
  using Key = std::tuple<std::string, int64_t, std::string>;
  struct Entry {
    std::shared_ptr<snapshot::StreamWriter> writer;
    std::shared_ptr<DispatcherDesk> desk;
  };

  Entry Launch(const wire::SnapshotTaskDef& task, bool from_feedline)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto desk = std::make_shared<DispatcherDesk>(*runtime, from_feedline);
    const auto writer = std::make_shared<snapshot::StreamWriter>(snapshot::StreamWriter::Options{
        .engine = runtime->options.engine,
        .new_run = std::bind_front(NewStreamRun, runtime, desk, task),
        .clock = runtime->options.clock,
        .task = task,
        .max_chunk_bytes = max_chunk_bytes,
        .autotune_ram_budget = static_cast<int64_t>(
            std::max<size_t>(runtime->budget->limit() / kSnapshotMemoryDivisor, 1)),
        .cpus = runtime->options.pipeline_cpus,
        // One of them is usually waiting for the disk.
        .helpers = std::min(runtime->options.total_cpus + 1, kMostChunkHelpers)});
    ++running;
    runtime->pool.Run([self = shared_from_this(), writer] {
      writer->Run();
      MutexLock lock(self->mutex);
      --self->running;
      if (self->heartbeat_soon != nullptr) self->heartbeat_soon();
    });
    return {writer, desk};
  }

  void CancelAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    for (const auto& [key, entry] : std::exchange(entries, {}))
      runtime->pool.Run([writer = entry.writer] { writer->Cancel(); });
  }

  std::shared_ptr<WorkerRuntime> runtime;
  int64_t max_chunk_bytes = 0;

  Mutex mutex;
  // Null once closed.
  std::function<void()> heartbeat_soon ABSL_GUARDED_BY(mutex);
  std::string address ABSL_GUARDED_BY(mutex);
  std::map<Key, Entry> entries ABSL_GUARDED_BY(mutex);
  int running ABSL_GUARDED_BY(mutex) = 0;
  bool takes_streams ABSL_GUARDED_BY(mutex) = true;
};

SnapshotWriters::SnapshotWriters(std::shared_ptr<WorkerRuntime> runtime, Service& service,
                                 const WorkerConfig& config, std::function<void()> heartbeat_soon)
    : state_(std::make_shared<State>()) {
  state_->runtime = std::move(runtime);
  state_->max_chunk_bytes = config.snapshot_max_chunk_size_bytes > 0
                                ? config.snapshot_max_chunk_size_bytes
                                : kDefaultChunkBytes;
  state_->heartbeat_soon = std::move(heartbeat_soon);
  service.Handle(methods::kGetSnapshotTaskProgresses, [this](const wire::Empty&, auto call) {
    wire::GetSnapshotTaskProgressesResponse response;
    {
      MutexLock lock(state_->mutex);
      for (const auto& [key, entry] : state_->entries)
        *response.add_snapshot_task_progresses() = entry.writer->progress();
    }
    std::move(call).Finish(response);
  });
}

void SnapshotWriters::Open(const std::string& address) {
  MutexLock lock(state_->mutex);
  state_->address = address;
}

void SnapshotWriters::Describe(wire::WorkerHeartbeatRequest& request) const {
  MutexLock lock(state_->mutex);
  for (const auto& [key, entry] : state_->entries) {
    const auto& [path, stream, owner] = key;
    // TensorFlow's dispatcher, should it take over, would fail each heartbeat that reports on an
    // adopted stream under the snapshot's path.
    const std::string label = owner == state_->address ? path : absl::StrCat(path, "#", stream);
    (*request.mutable_snapshot_task_progress())[label] =
        entry.writer->progress().SerializeAsString();
  }
}

void SnapshotWriters::Apply(const wire::WorkerHeartbeatResponse& response) {
  MutexLock lock(state_->mutex);
  std::map<State::Key, State::Entry> listed;
  for (const std::string& bytes : response.snapshot_tasks()) {
    wire::SnapshotTaskDef task;
    if (!task.ParseFromString(bytes) || listed.size() >= limits::kLiveSnapshots) continue;
    const bool from_feedline = !task.owner().empty();
    if (!from_feedline) task.set_owner(state_->address);
    const State::Key key(task.base_path(), task.stream_index(), task.owner());
    if (auto kept = state_->entries.extract(key)) {
      kept.mapped().desk->set_is_feedline(from_feedline);
      listed.insert(std::move(kept));
    } else if (state_->takes_streams && !listed.contains(key)) {
      listed.emplace(key, state_->Launch(task, from_feedline));
    }
  }
  state_->CancelAll();
  state_->entries = std::move(listed);
}

void SnapshotWriters::Drain() {
  MutexLock lock(state_->mutex);
  state_->takes_streams = false;
  for (const auto& [key, entry] : state_->entries) entry.writer->Drain();
}

bool SnapshotWriters::idle() const {
  MutexLock lock(state_->mutex);
  return state_->running == 0;
}

void SnapshotWriters::Close() {
  MutexLock lock(state_->mutex);
  state_->takes_streams = false;
  state_->heartbeat_soon = nullptr;
  state_->CancelAll();
}

}  // namespace feedline
