#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "feedline/engine.h"

namespace feedline::snapshot {

// One run of a stream's pipeline, including its calls to the dispatcher. Used by one thread at a
// time. Its methods may block that thread until the writer is cancelled.
class StreamRun {
 public:
  virtual ~StreamRun() = default;

  // Comes before the writer fences off the stream's earlier ones.
  virtual absl::Status Announce() { return absl::OkStatus(); }

  // `checkpoint` is that of the stream's latest commit. Returns false if the stream is done.
  virtual absl::StatusOr<bool> Start(PipelineSpec spec, std::optional<Checkpoint> checkpoint) = 0;

  // Returns nullopt at the run's end. Nothing may be committed after an error.
  virtual absl::StatusOr<std::optional<Element>> Next() = 0;

  // A commit of all the elements so far stores what Save gives, between the other two calls.
  virtual absl::StatusOr<Checkpoint> Save() = 0;
  virtual absl::Status BeforeCommit() = 0;
  virtual void AfterCommit() {}

  // Call it after the last commit, which may come before the run's end. Returns whether the stream
  // is done if the run has reached its end. If it is not, the stream needs another run.
  virtual absl::StatusOr<bool> Finish() { return true; }
};

}  // namespace feedline::snapshot
