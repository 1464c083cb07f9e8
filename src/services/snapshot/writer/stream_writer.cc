#include "services/snapshot/writer/stream_writer.h"

#include <sys/resource.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/log/absl_log.h"
#include "engine/errors.h"
#include "engine/files.h"
#include "engine/graph.h"
#include "feedline/rpc_client.h"
#include "reactor/loop/sleep.h"
#include "reactor/loop/thread_name.h"
#include "reactor/macros.h"
#include "services/snapshot/format/snapshot_folder.h"

namespace feedline::snapshot {
namespace {

constexpr int kMostFailuresInARow = 8;
// The time between commits doubles from the first to the last, since each makes a file.
constexpr absl::Duration kFirstCommitInterval = absl::Seconds(1);
constexpr absl::Duration kLastCommitInterval = absl::Seconds(8);
// But an iterator's checkpoints, which hold whole shuffle buffers, take at most this part of the
// time.
constexpr int kCheckpointTimeDivisor = 10;
// Linux then gives a trainer's thread nine times the share of a busy core.
constexpr int kNiceness = 10;

// Runs `work` on a thread that yields to trainers' pipelines, as do all threads that it starts. No
// pool's thread can serve, since only root may raise a priority again.
void RunInBackground(absl::FunctionRef<void()> work) {
  std::jthread([work] {
    NameThisThread("fl-snapshot");
    // On Linux, "process" 0 is the calling thread alone.
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kNiceness);
    work();
  }).join();
}

}  // namespace

StreamWriter::StreamWriter(Options options)
    : options_(std::move(options)),
      // As TensorFlow's readers take a name that they do not know.
      codec_(CodecNamed(options_.task.metadata().compression()).value_or(Codec::kNone)),
      moved_ns_(absl::ToUnixNanos(options_.clock->Now())) {
  wire::SnapshotTaskDef& task = *progress_.mutable_snapshot_task();
  task.set_base_path(options_.task.base_path());
  task.set_stream_index(options_.task.stream_index());
  task.set_owner(options_.task.owner());
}

void StreamWriter::Run() {
  const std::string name = Layout{options_.task.base_path()}.Stream(options_.task.stream_index());
  ABSL_LOG(INFO) << "Writing " << name;
  absl::Status outcome = Attempt();
  while (!cancel_.stop_requested() &&
         (outcome.ok() ? !progress().completed() : !IsFinal(outcome))) {
    if (draining_) return;
    if (!outcome.ok()) {
      ABSL_LOG(WARNING) << "Going back to the last commit of " << name << ": " << outcome;
      Note(absl::StrCat("Trying again after: ", outcome.message()));
      SleepUnlessStopped(options_.first_pause * (1 << failures_++), cancel_.get_token());
    }
    if (!cancel_.stop_requested()) outcome = Attempt();
  }
  if (outcome.ok() || cancel_.stop_requested()) return;
  ABSL_LOG(WARNING) << "Cannot write " << name << ": " << outcome;
  MutexLock lock(mutex_);
  *progress_.mutable_status() = ToSnapshotError(outcome);
}

bool StreamWriter::IsFinal(const absl::Status& failure) const {
  return !IsRetryable(failure) || failures_ + 1 >= kMostFailuresInARow;
}

absl::Status StreamWriter::Attempt() {
  const wire::SnapshotTaskDef& task = options_.task;
  const Layout layout{task.base_path()};
  FL_ASSIGN_OR_RETURN(const std::shared_ptr<Files> files, FilesFor(*options_.engine, layout.base));
  absl::StatusOr<std::string> graph = ReadGraph(*files, layout);
  FL_RETURN_IF_ERROR(Explained(
      graph.status(), "The snapshot was deleted, or this worker does not share its file system"));
  FL_ASSIGN_OR_RETURN(const PreparedGraph prepared, PrepareGraph(*std::exchange(graph, "")));
  options_.engine->WarmUp(prepared.bytes);

  const std::unique_ptr<StreamRun> run = options_.new_run(files, cancel_.get_token());
  FL_RETURN_IF_ERROR(run->Announce());
  StreamFolder folder(*files, layout, task.stream_index(), task.owner());
  absl::Status outcome;
  RunInBackground([&] { outcome = Resume(*run, *files, folder, prepared.bytes); });
  if (outcome.ok() || cancel_.stop_requested()) return outcome;
  // Losing the claim shows first as a file that is missing or unexpected.
  if (const absl::Status claim = folder.CheckClaim();
      (absl::IsNotFound(outcome) || absl::IsInternal(outcome)) && absl::IsAborted(claim)) {
    return claim;
  }
  if (IsFinal(outcome)) folder.MarkFailed(outcome);
  return outcome;
}

absl::Status StreamWriter::Resume(StreamRun& run, Files& files, StreamFolder& folder,
                                  std::string_view graph) {
  FL_ASSIGN_OR_RETURN(StreamFolder::Resumption resumption, folder.TakeOver());
  Report(folder);
  const auto complete = [&] {
    if (!resumption.done) FL_RETURN_IF_ERROR(folder.MarkDone());
    MutexLock lock(mutex_);
    progress_.set_completed(true);
    return absl::OkStatus();
  };
  if (resumption.done) return complete();
  std::optional<Checkpoint> checkpoint;
  if (resumption.checkpoint.has_value()) {
    absl::StatusOr<Checkpoint> decoded = DecodeRecords(*resumption.checkpoint, codec_);
    resumption.checkpoint.reset();
    const wire::SnapshotTaskDef& task = options_.task;
    FL_RETURN_IF_ERROR(Explained(
        decoded.status(), absl::StrCat("Cannot restore the checkpoint in ",
                                       Layout{task.base_path()}.Checkpoints(task.stream_index()))));
    checkpoint = *std::move(decoded);
  }

  PipelineSpec spec{.graph = graph,
                    .autotune_ram_budget = options_.autotune_ram_budget,
                    .cpus = options_.cpus,
                    .for_snapshot = true};
  FL_ASSIGN_OR_RETURN(const bool has_work, run.Start(std::move(spec), std::move(checkpoint)));
  if (!has_work) return complete();
  ChunkWriter chunks(files,
                     {folder.staging_prefix(), codec_, options_.max_chunk_bytes, options_.helpers});
  FL_ASSIGN_OR_RETURN(const bool ended, Pump(run, chunks, folder));
  FL_ASSIGN_OR_RETURN(const bool done, run.Finish());
  return ended && done ? complete() : absl::OkStatus();
}

absl::StatusOr<bool> StreamWriter::Pump(StreamRun& run, ChunkWriter& chunks, StreamFolder& folder) {
  const Clock& clock = *options_.clock;
  absl::Duration interval = kFirstCommitInterval;
  absl::Time due = clock.Now() + interval;
  bool can_save = true;
  while (true) {
    absl::StatusOr<std::optional<Element>> next = run.Next();
    if (cancel_.stop_requested()) return absl::CancelledError();
    FL_RETURN_IF_ERROR(next.status());
    const std::optional<Element>& element = *next;
    if (!element.has_value()) break;
    FL_RETURN_IF_ERROR(chunks.Add(*element));
    const absl::Time now = clock.Now();
    moved_ns_.store(absl::ToUnixNanos(now), std::memory_order_relaxed);
    const bool leaving = draining_;
    if (now < due && !(leaving && can_save)) continue;

    const absl::StatusOr<Checkpoint> checkpoint = run.Save();
    if (absl::IsAborted(checkpoint.status())) continue;
    const absl::Duration cost = clock.Now() - now;
    if (checkpoint.ok()) {
      FL_RETURN_IF_ERROR(Commit(run, chunks, folder, *checkpoint));
      if (leaving) return false;
    } else {
      const std::string note = absl::StrCat(
          "The pipeline cannot be checkpointed, so its data appears only at the end, and a crash "
          "starts the stream over: ",
          checkpoint.status().message());
      ABSL_LOG_IF(WARNING, can_save) << note;
      Note(note);
    }
    can_save = checkpoint.ok();
    interval = std::min(2 * interval, kLastCommitInterval);
    due = clock.Now() + std::max(interval, kCheckpointTimeDivisor * cost);
  }
  FL_RETURN_IF_ERROR(Commit(run, chunks, folder, run.Save().value_or(Checkpoint())));
  return true;
}

absl::Status StreamWriter::Commit(StreamRun& run, ChunkWriter& chunks, StreamFolder& folder,
                                  const Checkpoint& checkpoint) {
  FL_RETURN_IF_ERROR(run.BeforeCommit());
  FL_ASSIGN_OR_RETURN(const std::vector<StagedChunk> staged, chunks.Flush());
  if (cancel_.stop_requested()) return absl::CancelledError();
  if (!staged.empty()) {
    FL_RETURN_IF_ERROR(folder.Commit(staged, EncodeRecords(checkpoint, codec_)));
    failures_ = 0;
    Note("");
    Report(folder);
  }
  run.AfterCommit();
  return absl::OkStatus();
}

void StreamWriter::Report(const StreamFolder& folder) {
  MutexLock lock(mutex_);
  progress_.set_elements(folder.committed().elements);
  progress_.set_bytes(folder.committed().bytes);
}

void StreamWriter::Note(std::string_view note) {
  MutexLock lock(mutex_);
  progress_.set_note(AsShortText(note));
}

wire::SnapshotTaskProgress StreamWriter::progress() const {
  MutexLock lock(mutex_);
  wire::SnapshotTaskProgress progress = progress_;
  progress.set_still_ms(
      absl::ToInt64Milliseconds(options_.clock->Now() - absl::FromUnixNanos(moved_ns_)));
  return progress;
}

}  // namespace feedline::snapshot
