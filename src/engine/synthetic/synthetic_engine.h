#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "engine/units.h"
#include "feedline/engine.h"

namespace feedline {

// A dataset that needs no TensorFlow. Element i is (int64 scalar i, uint8[element_bytes]). Under
// dynamic sharding each element is one record or split, and every static policy deals them in turn.
struct SyntheticDataset {
  static constexpr int64_t kEndless = -1;
  static constexpr int64_t kMaxElementBytes = int64_t{1} << 30U;
  static constexpr absl::Duration kMaxProductionTime = absl::Minutes(1);

  // A serialized GraphDef, to be registered like any other.
  std::string ToGraph() const;

  // The bytes that every element repeats: noise, with runs of zeros.
  std::string Payload() const;

  int64_t element_bytes = 0;
  int64_t count = kEndless;
  // Spent asleep, for each element.
  absl::Duration production_time;
  // The share of the payload that is zeros, from 0 to 1.
  double compressibility = 0;
};

// Runs SyntheticDatasets, for the load tester and for tests that need no TensorFlow.
class SyntheticEngine final : public Engine, public UnitEngine {
 public:
  absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) override;
  absl::StatusOr<SplitSources> MakeSplitSources(std::string_view graph) override;
  absl::StatusOr<std::optional<UnitPlan>> PlanUnits(const PlanRequest& request) override;
  absl::StatusOr<std::unique_ptr<UnitPipeline>> BuildUnits(PipelineSpec spec,
                                                           UnitTask task) override;
};

}  // namespace feedline
