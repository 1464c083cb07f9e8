#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "services/snapshot/writer/stream_run.h"
#include "services/snapshot/writer/stream_splits.h"

namespace feedline::snapshot {

// Runs the whole pipeline on the stream's splits, as TensorFlow's worker does. A checkpoint is the
// iterator's. An empty one says that the pipeline has ended, which only Feedline's workers know.
class SplitRun final : public StreamRun {
 public:
  struct Options {
    std::shared_ptr<Engine> engine;
    std::shared_ptr<Files> files;
    std::shared_ptr<SplitClient> dispatcher;
    wire::SnapshotTaskDef task;
    std::stop_token cancel;
  };

  explicit SplitRun(Options options) : options_(std::move(options)) {}
  // The pipeline's destructor waits for its threads, which may be waiting for splits.
  ~SplitRun() override { Interrupt(); }

  absl::StatusOr<bool> Start(PipelineSpec spec, std::optional<Checkpoint> checkpoint) override;
  absl::StatusOr<std::optional<Element>> Next() override;
  absl::StatusOr<Checkpoint> Save() override { return pipeline_->Save(); }
  absl::Status BeforeCommit() override;

 private:
  absl::Status CheckSources() const;
  void Interrupt();

  const Options options_;
  std::unique_ptr<Pipeline> pipeline_;
  // The pipeline owns them.
  std::vector<StreamSplits*> sources_;
  std::optional<std::stop_callback<std::function<void()>>> on_cancel_;
};

}  // namespace feedline::snapshot
