#pragma once

#include <memory>
#include <utility>

#include "services/worker/lanes/lane_server.h"
#include "services/worker/task/task_lifecycle.h"
#include "simulation/streams/paced_source.h"
#include "simulation/units/model_engine.h"
#include "simulation/units/simulated_network.h"

namespace feedline::simulation {

// What all the workers and ranks of one history share. It outlives them.
struct LaneScene {
  World& world;
  SimulatedLoop& loop;
  ModelDispatcher& dispatcher;
  SimulatedNetwork& network;
  const ModelDataset& dataset;
};

// Runs a model engine on a real lane's supply. Create it with std::make_shared.
class ModelLanePipeline final : public PacedSource {
 public:
  // `frozen_until` must outlive it.
  ModelLanePipeline(const LaneScene& scene, const Options& options,
                    std::shared_ptr<LaneSupply> lane, const absl::Time& frozen_until)
      : PacedSource(scene.world, options),
        lane_(std::move(lane)),
        frozen_until_(frozen_until),
        engine_(scene.world, scene.dataset, /*shard=*/0, supply_) {}

 private:
  void MakeNext() override {
    if (world_.now() < frozen_until_) {
      PauseUntil(frozen_until_);
      Demand();
      return;
    }
    while (!engine_.has_batch() && !engine_.ended()) engine_.Step();
    PauseUntil(world_.now() + supply_.TakeRest());
    if (engine_.has_batch() && lane_->failure().ok()) {
      ModelEngine::Batch batch = engine_.TakeBatch();
      Give(std::move(batch.text), batch.is_error, std::move(batch.label));
    } else {
      queue().Close(absl::OutOfRangeError(""));
    }
  }

  const std::shared_ptr<LaneSupply> lane_;
  const absl::Time& frozen_until_;
  SleeplessSupply supply_{lane_};
  ModelEngine engine_;
};

// Joins the real LaneServer to model pipelines, as LaneTask does to producers. It must outlast the
// history.
class SimulatedLaneTask {
 public:
  using Scene = LaneScene;
  using Stage = TaskLifecycle::Stage;

  SimulatedLaneTask(const LaneScene& scene, const Host& host, int64_t worker_uid,
                    const std::shared_ptr<MemoryBudget>& budget, const wire::TaskDef& definition)
      : scene_(scene), host_(host) {
    last_report_.set_task_id(definition.task_id());
    last_report_.set_worker_uid(worker_uid);
    last_report_.set_event(wire::TaskReport::ABANDONED);
    World& world = scene.world;
    const PacedSource::Options pace{
        .meter = std::make_shared<TaskMeter>(definition.task_id(), scene.loop,
                                             std::make_shared<WorkTotals>()),
        .budget = budget,
        .max_bytes = 1 + world.Below(10) * EncodedElement::kOverheadBytes,
        .slowest_us = world.OneIn(3)    ? 2000
                      : world.OneIn(10) ? 3'000'000
                                        : 150'000};
    server_ = std::make_shared<LaneServer>(
        LaneServer::Options{.loop = scene.loop.loop(),
                            .budget = budget,
                            .terms = definition.units(),
                            .open_lane =
                                [this, pace](std::shared_ptr<LaneSupply> supply) {
                                  return std::make_shared<ModelLanePipeline>(
                                      scene_, pace, std::move(supply), frozen_until_);
                                },
                            .window_bytes = size_t{1} << world.Below(15)});
  }

  Stage stage() const { return stage_; }
  bool reporting_end() const { return reporting_end_; }

  void Subscribe(const std::shared_ptr<ReaderStream>& stream, wire::StreamRequest open) {
    if (stage_ == Stage::kUnread) stage_ = Stage::kRunning;
    scene_.loop.loop()->Post(
        [server = server_, stream, open = std::move(open)] { server->Accept(stream, open); });
  }

  void Freeze(absl::Time until) { frozen_until_ = std::max(frozen_until_, until); }
  void Drain() { Abandon(); }
  void PollDrain() {}
  void Cancel() { server_->Close(); }

  void Abandon() {
    if (std::exchange(stage_, Stage::kAbandoned) == Stage::kAbandoned) return;
    Cancel();
    reporting_end_ = true;
    scene_.network.CallUntilAnswered(
        host_,
        [this](DispatcherState& state) {
          return state.ReportTask(last_report_, scene_.world.now());
        },
        [this](const auto& /*response*/) { reporting_end_ = false; });
  }

 private:
  const LaneScene scene_;
  const Host& host_;
  wire::TaskReport last_report_;
  Stage stage_ = Stage::kUnread;
  bool reporting_end_ = false;
  absl::Time frozen_until_ = absl::InfinitePast();
  std::shared_ptr<LaneServer> server_;
};

}  // namespace feedline::simulation
