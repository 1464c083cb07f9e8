#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <stop_token>

#include "feedline/clock.h"
#include "feedline/engine.h"
#include "feedline/mutex.h"
#include "feedline/wire/snapshot.pb.h"
#include "services/snapshot/writer/stream_folder.h"
#include "services/snapshot/writer/stream_run.h"

namespace feedline::snapshot {

// Runs a snapshot's pipeline for one stream. It goes on from the last commit in the stream's files.
// Thread-safe.
class StreamWriter {
 public:
  struct Options {
    std::shared_ptr<Engine> engine;
    // Makes each run. The token stops when the writer is cancelled.
    std::function<std::unique_ptr<StreamRun>(std::shared_ptr<Files>, std::stop_token)> new_run;
    const Clock* clock = &SystemClock();
    // Its owner is set.
    wire::SnapshotTaskDef task;
    int64_t max_chunk_bytes = INT64_MAX;
    int64_t autotune_ram_budget = INT64_MAX;
    // As PipelineSpec::cpus.
    int cpus = 0;
    // Threads that compress and write.
    int helpers = 0;
    // After a failure that may pass. It doubles each time.
    absl::Duration first_pause = absl::Milliseconds(250);
  };

  explicit StreamWriter(Options options);

  // Blocks until the stream is done or has failed, or until Cancel or Drain has taken effect.
  void Run();

  // Commits nothing more. May block.
  void Cancel() { cancel_.request_stop(); }

  // Stops after one more commit.
  void Drain() { draining_ = true; }

  wire::SnapshotTaskProgress progress() const;

 private:
  // Makes one run, which may end before the stream does.
  absl::Status Attempt();
  absl::Status Resume(StreamRun& run, Files& files, StreamFolder& folder, std::string_view graph);
  // Whether the run has reached its end.
  absl::StatusOr<bool> Pump(StreamRun& run, ChunkWriter& chunks, StreamFolder& folder);
  absl::Status Commit(StreamRun& run, ChunkWriter& chunks, StreamFolder& folder,
                      const Checkpoint& checkpoint);
  void Report(const StreamFolder& folder);
  void Note(std::string_view note);
  bool IsFinal(const absl::Status& failure) const;

  const Options options_;
  const Codec codec_;
  std::stop_source cancel_;
  std::atomic<bool> draining_ = false;
  // When it began, or last took an element, by its clock.
  std::atomic<int64_t> moved_ns_;
  // Since the last commit. Only Run uses it.
  int failures_ = 0;

  mutable Mutex mutex_;
  wire::SnapshotTaskProgress progress_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline::snapshot
