#include "services/snapshot/writer/stream_writer.h"

#include <sys/resource.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/log/absl_log.h"
#include "engine/errors.h"
#include "engine/files.h"
#include "feedline/rpc_client.h"
#include "reactor/loop/sleep.h"
#include "reactor/loop/thread_name.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/snapshot/format/snapshot_folder.h"

namespace feedline::snapshot {
namespace {

constexpr int kMostFailuresInARow = 8;
// The time between commits doubles from the first to the last, since each makes a file.
constexpr absl::Duration kFirstCommitInterval = absl::Seconds(1);
constexpr absl::Duration kLastCommitInterval = absl::Seconds(8);
// But checkpoints, which hold whole shuffle buffers, take at most this part of the time.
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
      codec_(CodecNamed(options_.task.metadata().compression()).value_or(Codec::kNone)) {
  wire::SnapshotTaskDef& task = *progress_.mutable_snapshot_task();
  task.set_base_path(options_.task.base_path());
  task.set_stream_index(options_.task.stream_index());
  task.set_owner(options_.task.owner());
}

void StreamWriter::Run() {
  const std::string name = Layout{options_.task.base_path()}.Stream(options_.task.stream_index());
  ABSL_LOG(INFO) << "Writing " << name;
  absl::Status outcome = Attempt();
  while (!outcome.ok() && !cancel_.stop_requested() && !IsFinal(outcome)) {
    if (draining_) return;
    ABSL_LOG(WARNING) << "Going back to the last commit of " << name << ": " << outcome;
    Note(absl::StrCat("Trying again after: ", outcome.message()));
    SleepUnlessStopped(options_.first_pause * (1 << failures_++), cancel_.get_token());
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
  if (task.num_sources() < 0 || task.num_sources() > limits::kSplitSources)
    return absl::InvalidArgumentError(
        absl::StrCat("The task has ", task.num_sources(), " sources."));
  const Layout layout{task.base_path()};
  FL_ASSIGN_OR_RETURN(const std::shared_ptr<Files> files, FilesFor(*options_.engine, layout.base));
  absl::StatusOr<std::string> graph = ReadGraph(*files, layout);
  FL_RETURN_IF_ERROR(Explained(
      graph.status(), "The snapshot was deleted, or this worker does not share its file system"));
  FL_ASSIGN_OR_RETURN(const PreparedGraph prepared, PrepareGraph(*std::exchange(graph, "")));
  options_.engine->WarmUp(prepared.bytes);

  StreamFolder folder(*files, layout, task.stream_index(), task.owner());
  absl::Status outcome;
  RunInBackground([&] { outcome = Resume(files, folder, prepared); });
  if (outcome.ok() || cancel_.stop_requested()) return outcome;
  // Losing the claim shows first as a file that is missing or unexpected.
  if (const absl::Status claim = folder.CheckClaim();
      (absl::IsNotFound(outcome) || absl::IsInternal(outcome)) && absl::IsAborted(claim)) {
    return claim;
  }
  if (IsFinal(outcome)) folder.MarkFailed(outcome);
  return outcome;
}

absl::Status StreamWriter::Resume(const std::shared_ptr<Files>& files, StreamFolder& folder,
                                  const PreparedGraph& graph) {
  const wire::SnapshotTaskDef& task = options_.task;
  const std::string unreadable =
      absl::StrCat("Cannot restore the checkpoint in ",
                   Layout{task.base_path()}.Checkpoints(task.stream_index()));
  FL_ASSIGN_OR_RETURN(StreamFolder::Resumption resumption, folder.TakeOver());
  Report(folder);
  const auto complete = [this] {
    MutexLock lock(mutex_);
    progress_.set_completed(true);
    return absl::OkStatus();
  };
  if (resumption.done) return complete();
  absl::StatusOr<Checkpoint> checkpoint = Checkpoint();
  if (resumption.checkpoint.has_value()) {
    checkpoint = DecodeRecords(*resumption.checkpoint, codec_);
    resumption.checkpoint.reset();
    FL_RETURN_IF_ERROR(Explained(checkpoint.status(), unreadable));
    if (checkpoint->empty()) {
      FL_RETURN_IF_ERROR(folder.MarkDone());
      return complete();
    }
  }

  PipelineSpec spec{.graph = graph.bytes,
                    .autotune_ram_budget = options_.autotune_ram_budget,
                    .cpus = options_.cpus,
                    .for_snapshot = true};
  // A zip, or a take, ends with splits unread. Those leased ahead would be lost to other streams.
  const bool uses_every_split = task.num_sources() == 1 && !graph.may_stop_early;
  StreamSplits::Options splits{files, options_.dispatcher, options_.clock, {}, uses_every_split};
  splits.identity.set_base_path(task.base_path());
  splits.identity.set_stream_index(task.stream_index());
  splits.identity.set_worker_address(task.owner());
  std::vector<StreamSplits*> sources;
  for (int64_t index = 0; index < task.num_sources(); ++index) {
    splits.identity.set_source_index(index);
    auto source = std::make_unique<StreamSplits>(splits);
    sources.push_back(source.get());
    spec.split_sources.push_back(std::move(source));
  }
  FL_ASSIGN_OR_RETURN(const auto pipeline, options_.engine->Build(std::move(spec)));
  const auto interrupt = [&] {
    for (StreamSplits* source : sources) source->Cancel();
    pipeline->Cancel();
  };
  // The pipeline's destructor waits for its threads, which may be waiting for splits.
  const absl::Cleanup at_the_end = interrupt;
  const std::stop_callback on_cancel(cancel_.get_token(), interrupt);
  if (!checkpoint->empty())
    FL_RETURN_IF_ERROR(Explained(pipeline->Restore(std::exchange(*checkpoint, {})), unreadable));

  PipelineRun run{
      folder,
      *pipeline,
      sources,
      {*files, {folder.staging_prefix(), codec_, options_.max_chunk_bytes, options_.helpers}}};
  FL_ASSIGN_OR_RETURN(const bool ended, Pump(run));
  if (!ended) return absl::OkStatus();
  FL_RETURN_IF_ERROR(folder.MarkDone());
  return complete();
}

absl::StatusOr<bool> StreamWriter::Pump(PipelineRun& run) {
  const Clock& clock = *options_.clock;
  absl::Duration interval = kFirstCommitInterval;
  absl::Time due = clock.Now() + interval;
  bool can_save = true;
  while (true) {
    absl::StatusOr<std::optional<Element>> next = run.pipeline.Next();
    if (cancel_.stop_requested()) return absl::CancelledError();
    if (!next.ok()) {
      FL_RETURN_IF_ERROR(run.CheckSources());
      return next.status();
    }
    const std::optional<Element>& element = *next;
    if (!element.has_value()) break;
    FL_RETURN_IF_ERROR(run.chunks.Add(*element));
    const absl::Time now = clock.Now();
    const bool leaving = draining_;
    if (now < due && !(leaving && can_save)) continue;

    const absl::StatusOr<Checkpoint> checkpoint = run.pipeline.Save();
    if (absl::IsAborted(checkpoint.status())) continue;
    const absl::Duration cost = clock.Now() - now;
    if (checkpoint.ok()) {
      FL_RETURN_IF_ERROR(Commit(run, *checkpoint));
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
  // An empty checkpoint says that the pipeline has ended. Only Feedline's workers know that.
  FL_RETURN_IF_ERROR(Commit(run, run.pipeline.Save().value_or(Checkpoint())));
  return true;
}

absl::Status StreamWriter::PipelineRun::CheckSources() const {
  for (const StreamSplits* source : sources) FL_RETURN_IF_ERROR(source->health());
  return absl::OkStatus();
}

absl::Status StreamWriter::Commit(PipelineRun& run, const Checkpoint& checkpoint) {
  FL_RETURN_IF_ERROR(run.CheckSources());
  wire::SyncSnapshotSplitsRequest request;
  request.set_base_path(options_.task.base_path());
  request.set_stream_index(options_.task.stream_index());
  request.set_owner(options_.task.owner());
  for (const StreamSplits* source : run.sources)
    request.add_taken(source->place().value_or(SplitPlace()).next_split);
  FL_RETURN_IF_ERROR(options_.dispatcher->Sync(request, cancel_.get_token()));
  FL_ASSIGN_OR_RETURN(const std::vector<StagedChunk> chunks, run.chunks.Flush());
  if (cancel_.stop_requested()) return absl::CancelledError();
  if (chunks.empty()) return absl::OkStatus();
  FL_RETURN_IF_ERROR(run.folder.Commit(chunks, EncodeRecords(checkpoint, codec_)));
  failures_ = 0;
  Note("");
  Report(run.folder);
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
  return progress_;
}

}  // namespace feedline::snapshot
