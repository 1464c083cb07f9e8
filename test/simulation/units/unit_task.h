#pragma once

#include <memory>
#include <utility>

#include "services/worker/feeds/feed.h"
#include "services/worker/task/task_lifecycle.h"
#include "simulation/units/model_unit_pipeline.h"
#include "simulation/units/unit_scene.h"
#include "units/wire_format.h"

namespace feedline::simulation {

// Joins the real reporter, feed and life cycle to a model pipeline, as Task does to a Producer. It
// must outlast the history.
class SimulatedUnitTask {
 public:
  using Scene = UnitScene;

  SimulatedUnitTask(const UnitScene& scene, const Host& host, int64_t worker_uid,
                    const std::shared_ptr<MemoryBudget>& budget, const wire::TaskDef& definition)
      : scene_(scene), host_(host), worker_uid_(worker_uid), id_(definition.task_id()) {
    World& world = scene.world;
    const auto meter = std::make_shared<TaskMeter>(id_, scene.loop, std::make_shared<WorkTotals>());
    reporter_ = std::make_shared<UnitReporter>(UnitReporter::Options{
        .loop = scene.loop.loop(),
        .meter = meter,
        .send = [this](auto report, auto then) { Send(std::move(report), std::move(then)); },
        .on_lost = [this](const absl::Status& reason) { pipeline_->queue().Abort(reason); },
        .inputs = definition.units().plan().inputs_size()});
    if (!definition.units().has_plan()) reporter_->Announce(scene.dataset.plan());
    const PacedSource::Options pace{
        .meter = meter,
        .budget = budget,
        .max_bytes = 1 + world.Below(10) * EncodedElement::kOverheadBytes,
        .slowest_us = world.OneIn(3) ? 2000 : 150'000};
    pipeline_ = std::make_shared<ModelUnitPipeline>(
        world, pace, scene.dataset, definition.worker_index(), scene.audit, reporter_, [this] {
          Apply(lifecycle_.OnPipelineEnded(lifecycle_.draining() ? PipelineEnd::kFlushed
                                                                 : PipelineEnd::kWhole));
        });
    feed_ = MakeFirstComeFeed({scene.loop.loop(), budget, pipeline_, reporter_},
                              [this] { Apply(lifecycle_.OnAllDelivered()); });
  }

  TaskLifecycle::Stage stage() const { return lifecycle_.stage(); }
  bool reporting_end() const { return reporting_end_; }

  void Subscribe(const std::shared_ptr<ReaderStream>& stream, wire::StreamRequest open) {
    Apply(lifecycle_.OnRead());
    feed_->Subscribe(stream, std::move(open));
  }

  void Freeze(absl::Time until) { pipeline_->PauseUntil(until); }

  void Drain() {
    reporter_->Stop();
    pipeline_->Resume();
    Apply(lifecycle_.OnDrain());
  }

  void PollDrain() {
    const ElementSource::Queue::Level level = pipeline_->queue().level();
    Apply(lifecycle_.OnDrainPoll(
        {.empty = level.closed && level.items == 0 && !feed_->awaits_acknowledgement(),
         .end_was_read = level.end_was_read,
         .broken = !absl::IsOutOfRange(pipeline_->queue().end())},
        scene_.world.now()));
  }

  void Abandon() { Apply(lifecycle_.OnStop()); }

  void Cancel() {
    const absl::Status reason = absl::CancelledError("The task is gone.");
    pipeline_->queue().Abort(reason);
    reporter_->Stop();
    feed_->Cancel(reason);
  }

 private:
  void Apply(TaskLifecycle::Effect effect) {
    if (effect == TaskLifecycle::Effect::kAbandon) {
      Cancel();
      End(wire::TaskReport::ABANDONED);
    } else if (effect == TaskLifecycle::Effect::kReportEnd) {
      End(lifecycle_.pipeline_end() == PipelineEnd::kFlushed ? wire::TaskReport::FLUSHED
                                                             : wire::TaskReport::ENDED);
    }
  }

  void End(wire::TaskReport::Event event) {
    reporting_end_ = true;
    reporter_->End(event, [this] { reporting_end_ = false; });
  }

  void Send(wire::TaskReport report, UnitReporter::OnResponse on_response) {
    report.set_task_id(id_);
    report.set_worker_uid(worker_uid_);
    scene_.network.CallUntilAnswered(
        host_,
        [this, report = std::move(report)](DispatcherState& state) {
          if (scene_.world.verbose) scene_.world.Note(report.ShortDebugString());
          return state.ReportTask(report, scene_.world.now());
        },
        [this, on_response = std::move(on_response)](const auto& response) {
          if (!response.ok())
            scene_.world.Expect(false, "a report was refused: " + response.status().ToString());
          if (scene_.world.verbose && response.ok())
            scene_.world.Note(absl::StrCat("task ", id_, " hears ", response->ShortDebugString()));
          on_response(response);
          pipeline_->Resume();
        });
  }

  const UnitScene scene_;
  const Host& host_;
  const int64_t worker_uid_;
  const int64_t id_;
  TaskLifecycle lifecycle_{{}};
  bool reporting_end_ = false;
  std::shared_ptr<UnitReporter> reporter_;
  std::shared_ptr<ModelUnitPipeline> pipeline_;
  std::shared_ptr<Feed> feed_;
};

}  // namespace feedline::simulation
