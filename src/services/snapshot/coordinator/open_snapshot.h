#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "feedline/engine.h"
#include "feedline/wire/snapshot.pb.h"
#include "services/snapshot/coordinator/deal_log.h"

// The steps, all of which block, by which a dispatcher creates or reopens a snapshot so that it can
// deal its work.
namespace feedline::snapshot {

// A request that is well formed, for a path that is allowed.
struct CheckedRequest {
  wire::SnapshotRequest request;
  // Equal for a request and its retries.
  uint64_t fingerprint = 0;
  bool on_disk = false;
  // It asks to resume, and either has the pipeline that is in the folder, or has none.
  bool may_resume = false;
};

absl::StatusOr<CheckedRequest> InspectRequest(wire::SnapshotRequest request, Engine& engine,
                                              const std::string& root);

// Refuses to resume. `only_by_chance` says that the unseeded fingerprints are equal.
absl::Status AnotherPipeline(std::string_view path, bool only_by_chance = false);

// The workers that are present.
struct Workforce {
  bool only_stock() const { return has_stock && !has_feedline; }

  int64_t size = 0;
  bool has_feedline = false;
  bool has_stock = false;
};

struct OpenPlan {
  std::string path;
  // Absent to carry on with what is there.
  std::optional<wire::SnapshotRequest> request;
  // An earlier request for this path was interrupted, and may have left a part of the folder.
  bool interrupted_before = false;
  // Must run its argument, which builds the dataset. That could crash the process, so the caller
  // uses this to note the build first.
  std::function<absl::Status(absl::FunctionRef<void()>)> guard_build;
  // These two decide how the snapshot is divided, until it has a stream.
  Workforce workers;
  bool allow_differing_replay = false;
};

struct OpenedSnapshot {
  // Whether the snapshot's folder was there before this call.
  bool existed = true;
  // If set, the snapshot is over, and the only other field that is set is `total`.
  std::optional<absl::Status> outcome;
  Tally total;
  wire::SnapshotTaskDef definition;
  std::vector<FoundStream> streams;
  std::shared_ptr<DealLog> log;
};

absl::StatusOr<OpenedSnapshot> OpenSnapshot(const OpenPlan& plan,
                                            const std::shared_ptr<Engine>& engine);

}  // namespace feedline::snapshot
