#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "simulation/streams/paced_source.h"
#include "simulation/units/delivery_audit.h"
#include "simulation/units/model_engine.h"
#include "simulation/units/polled_supply.h"

namespace feedline::simulation {

// Runs a model engine on the units that a reporter gets. Create it with std::make_shared.
class ModelUnitPipeline final : public PacedSource {
 public:
  // `on_ended` runs just before the queue closes.
  ModelUnitPipeline(World& world, const Options& options, const ModelDataset& dataset,
                    int64_t shard, DeliveryAudit& audit, std::shared_ptr<UnitReporter> reporter,
                    std::function<void()> on_ended)
      : PacedSource(world, options),
        dataset_(dataset),
        reporter_(std::move(reporter)),
        on_ended_(std::move(on_ended)),
        engine_(world, dataset, shard, supply_) {
    if (dataset.ends()) return;
    engine_.on_read = [&world, &audit](const ModelRecord& record) {
      if (world.storm) audit.Require(record);
    };
  }

  // Call it when the reporter may have an answer, or has been stopped.
  void Resume() {
    if (supply_.wished() && supply_.Poll()) Demand();
  }

 private:
  void MakeNext() override {
    try {
      while (!engine_.has_batch() && !engine_.ended() && supply_.Poll()) engine_.Step();
    } catch (const PolledSupply::Unanswered&) {
      // Data without end may also be without records, and must still take time.
      if (dataset_.may_be_endless()) supply_.Rest(absl::Milliseconds(100));
    }
    PauseUntil(world_.now() + supply_.TakeRest());
    if (engine_.has_batch()) {
      ModelEngine::Batch batch = engine_.TakeBatch();
      reporter_->OnMade(batch.label);
      Give(std::move(batch.text), batch.is_error, std::move(batch.label));
    } else if (engine_.ended()) {
      on_ended_();
      queue().Close(absl::OutOfRangeError(""));
    }
  }

  const ModelDataset& dataset_;
  const std::shared_ptr<UnitReporter> reporter_;
  const std::function<void()> on_ended_;
  PolledSupply supply_{reporter_};
  ModelEngine engine_;
};

}  // namespace feedline::simulation
