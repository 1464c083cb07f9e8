#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "engine/units.h"
#include "feedline/event_loop.h"
#include "feedline/wire/snapshot.pb.h"
#include "services/snapshot/writer/stream_run.h"
#include "services/worker/production/unit_reporter.h"

namespace feedline {

// Runs a snapshot's stream as one task of the snapshot's ledger. Records count as delivered once
// they are committed. Each commit's checkpoint lists the committed records that the ledger may not
// have heard of yet.
class UnitRun final : public snapshot::StreamRun {
 public:
  using Response = absl::StatusOr<wire::SnapshotLedgerResponse>;
  // Sends a request until the dispatcher answers or the token stops, and calls back once.
  using Send = std::function<void(const wire::SnapshotLedgerRequest&, std::stop_token,
                                  std::function<void(Response)>)>;

  struct Options {
    std::shared_ptr<Engine> engine;
    std::shared_ptr<EventLoop> loop;
    Send send;
    wire::SnapshotTaskDef task;
    int64_t worker_uid = 0;
    std::stop_token cancel;
  };

  explicit UnitRun(Options options);
  ~UnitRun() override;

  absl::Status Announce() override;
  absl::StatusOr<bool> Start(PipelineSpec spec, std::optional<Checkpoint> checkpoint) override;
  absl::StatusOr<std::optional<Element>> Next() override;
  absl::StatusOr<Checkpoint> Save() override;
  absl::Status BeforeCommit() override;
  void AfterCommit() override;
  absl::StatusOr<bool> Finish() override;

 private:
  // What the answers to the task's reports have shown. They may outlast the run.
  struct News;
  struct Commit {
    Label records;
    // The number of the report that tells of it.
    int64_t report = 0;
  };

  Response Ask(const wire::SnapshotLedgerRequest& request);
  std::shared_ptr<UnitReporter> MakeReporter() const;
  void EndPipeline();

  const Options options_;
  const std::shared_ptr<News> news_;
  // Stops when the run is cancelled, or has no more to say to the dispatcher.
  std::stop_source over_;
  const std::stop_callback<std::function<void()>> on_cancel_;
  // Each request begins as a copy of this.
  wire::SnapshotLedgerRequest identity_;
  wire::UnitTerms terms_;

  std::shared_ptr<UnitReporter> reporter_;
  std::unique_ptr<UnitPipeline> pipeline_;
  std::optional<std::stop_callback<std::function<void()>>> interrupt_pipeline_;
  Label uncommitted_;
  // Kept apart, since a report tells of all of a commit's records or none.
  std::deque<Commit> unreported_;
};

}  // namespace feedline
