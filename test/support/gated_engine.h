#pragma once

#include <atomic>
#include <latch>
#include <memory>
#include <utility>

#include "engine/synthetic/synthetic_engine.h"
#include "support/testing.h"

namespace feedline {

// The synthetic engine, but whatever it builds for the datasets below waits until the gate opens.
class GatedEngine final : public Engine {
 public:
  static constexpr SyntheticDataset kGated{.element_bytes = 77, .count = 3};
  static constexpr SyntheticDataset kGatedEndless{.element_bytes = 77};

  absl::StatusOr<std::unique_ptr<Pipeline>> Build(PipelineSpec spec) override {
    if (failures-- > 0) return absl::UnavailableError("storage is down");
    WaitIfGated(spec.graph);
    return inner_.Build(std::move(spec));
  }

  absl::StatusOr<SplitSources> MakeSplitSources(std::string_view graph) override {
    WaitIfGated(graph);
    return inner_.MakeSplitSources(graph);
  }

  [[nodiscard]] bool AwaitArrival() {
    return Eventually([this] { return arrivals > 0; });
  }

  std::latch gate{1};
  std::atomic<int> arrivals = 0;
  // How many of the next builds fail.
  std::atomic<int> failures = 0;

 private:
  void WaitIfGated(std::string_view graph) {
    // Not as bytes: the order of a graph's attributes varies.
    const auto element = Must(Must(inner_.Build({.graph = graph}))->Next());
    if (!element.has_value() || element->components[1].shape[0] != kGated.element_bytes) return;
    ++arrivals;
    gate.wait();
  }

  SyntheticEngine inner_;
};

}  // namespace feedline
