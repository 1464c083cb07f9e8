#pragma once

#include <atomic>
#include <memory>
#include <stop_token>
#include <vector>

#include "engine/graph.h"
#include "feedline/clock.h"
#include "feedline/engine.h"
#include "feedline/mutex.h"
#include "feedline/wire/snapshot.pb.h"
#include "services/snapshot/writer/stream_folder.h"
#include "services/snapshot/writer/stream_splits.h"

namespace feedline::snapshot {

// Runs a snapshot's pipeline for one stream, from wherever the stream's files say that it stands.
// Thread-safe.
class StreamWriter {
 public:
  struct Options {
    std::shared_ptr<Engine> engine;
    std::shared_ptr<SplitClient> dispatcher;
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
  // One run of the pipeline.
  struct PipelineRun {
    absl::Status CheckSources() const;

    StreamFolder& folder;
    Pipeline& pipeline;
    // The pipeline owns them.
    std::vector<StreamSplits*> sources;
    ChunkWriter chunks;
  };

  absl::Status Attempt();
  absl::Status Resume(const std::shared_ptr<Files>& files, StreamFolder& folder,
                      const PreparedGraph& graph);
  // Whether the pipeline has ended.
  absl::StatusOr<bool> Pump(PipelineRun& run);
  absl::Status Commit(PipelineRun& run, const Checkpoint& checkpoint);
  void Report(const StreamFolder& folder);
  void Note(std::string_view note);
  bool IsFinal(const absl::Status& failure) const;

  const Options options_;
  const Codec codec_;
  std::stop_source cancel_;
  std::atomic<bool> draining_ = false;
  // Since the last commit. Only Run uses it.
  int failures_ = 0;

  mutable Mutex mutex_;
  wire::SnapshotTaskProgress progress_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline::snapshot
