#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "feedline/engine.h"
#include "units/label.h"
#include "units/plan.h"
#include "units/supply.h"

namespace feedline {

// A pipeline that reads the units which its supply deals, and ends when the supply has no more. If
// records meet a passing error, it gives them back to the supply, so Next never returns such an
// error.
class UnitPipeline : public Pipeline {
 public:
  // The records in the element that Next last returned, or those that its error stands for.
  virtual Label TakeLabel() = 0;
};

// What a task needs to run its part of an epoch.
struct UnitTask {
  UnitPlan plan;
  // The epoch's number, from 0. Draws that have a seed depend on that seed and on this.
  int64_t epoch = 0;
  // A random number that all the epoch's tasks share. Draws that have no seed depend on it.
  uint64_t entropy = 0;
  // Differs among the epoch's tasks or lanes. Draws that belong to no record follow from it.
  uint64_t salt = 0;
  std::shared_ptr<UnitSupply> supply;
  // A static shard's index. Shards must shuffle alike, but their other draws should differ.
  int64_t shard = 0;
  // The seed that the readers gave, if any. It replaces the seeds that random generators were made
  // with.
  std::optional<int64_t> seed;
};

struct PlanRequest {
  // As in PipelineSpec.
  std::string_view graph;
  // Above 0 for a coordinated read. Every task must then give elements for ever, and each run of
  // this many elements is one round.
  int64_t consumers = 0;
  // Set on the worker that runs this static shard. Its elements must then keep their order.
  std::optional<StaticShard> shard;
  // As in the PipelineSpec of that shard.
  bool skip_compression = false;
  // Whether the plan is for lanes, and so must follow LaneRules.
  bool lanes = false;
  // Whether the plan must come out the same on any machine.
  bool portable = false;
  // The `details` of the plan under which a state was saved. The new plan must make the same
  // choices.
  std::string_view earlier_details;
};

// The interface that an engine also implements if it can divide pipelines into units. Units give it
// exactly-once epochs, ranks and resuming.
class UnitEngine {
 public:
  // Returns nullopt for a graph that it cannot divide into units.
  virtual absl::StatusOr<std::optional<UnitPlan>> PlanUnits(const PlanRequest& request) = 0;

  // On a worker. `spec` has no split sources, and the shard that was planned, if any.
  virtual absl::StatusOr<std::unique_ptr<UnitPipeline>> BuildUnits(PipelineSpec spec,
                                                                   UnitTask task) = 0;

 protected:
  ~UnitEngine() = default;
};

}  // namespace feedline
