#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/epoch/epoch_session.h"
#include "simulation/lanes/lane_task.h"
#include "simulation/streams/simulated_reader.h"
#include "support/parsed.h"

namespace feedline::simulation {

// One run of one rank: a real reader, joined to the dispatcher as EpochSession would. It must
// outlast the history.
class SimulatedRank {
 public:
  // `request` joins the epoch.
  SimulatedRank(const LaneScene& scene, const ReadOptions& options,
                const stored::ReaderState& start, const wire::GetOrCreateIterationRequest& request)
      : scene_(scene) {
    const auto dial = [this](const std::string& address, const Channel& /*unused*/) {
      return scene_.network.Dial(host, address);
    };
    reader_ = std::make_unique<SimulatedReader>(scene.loop, NewSimulatedRuntime(scene.loop, dial),
                                                options, start, [this] { Beat(); });
    scene.network.CallUntilAnswered(
        host, [this, request](DispatcherState& state) { return Join(state, request); },
        [this](const absl::StatusOr<wire::IterationClientId>& joined) {
          const absl::Status status =
              joined.ok() ? reader_->tasks().Begin(joined->terms()) : joined.status();
          client_id_ = joined.value_or(wire::IterationClientId()).iteration_client_id();
          status.ok() ? Beat() : reader_->inbox().Finish(status);
        });
  }

  // Only until Kill.
  SimulatedReader& reader() { return *reader_; }

  void Kill() {
    host.alive = false;
    scene_.network.Break(host);
    reader_.reset();
  }

  Host host;

 private:
  absl::StatusOr<wire::IterationClientId> Join(
      DispatcherState& state, const wire::GetOrCreateIterationRequest& request) const {
    // Its connection went with its process.
    if (!host.alive) return absl::CancelledError();
    const absl::Time now = scene_.world.now();
    FL_RETURN_IF_ERROR(state.AdmitToEpoch(request, now).status());
    FL_ASSIGN_OR_RETURN(const auto pinned,
                        state.Pin(request, {.plan = ToWire(scene_.dataset.plan())}));
    for (const wire::TaskDef& task : pinned.new_tasks)
      scene_.dispatcher.WhenDurable([this, task] { scene_.dispatcher.push(task); });
    absl::StatusOr<wire::IterationClientId> joined =
        state.AddClient(pinned.epoch_id, now, request.trainer());
    state.Unpin(pinned.epoch_id, now);
    return joined;
  }

  // It takes the place of one that is under way.
  void Beat() {
    wire::ClientHeartbeatRequest request;
    request.set_iteration_client_id(client_id_);
    reader_->tasks().Describe(request);
    scene_.network.CallUntilAnswered(
        host,
        [this, request](DispatcherState& state) {
          return Parsed<wire::ClientHeartbeatResponse>(
              state.ClientHeartbeat(request, scene_.world.now()));
        },
        [this, beat = ++beats_](const auto& news) {
          if (beat != beats_) return;
          if (!news.ok()) {
            reader_->inbox().Finish(news.status());
            return;
          }
          if (scene_.world.verbose && std::exchange(edition_, news->edition()) != news->edition())
            scene_.world.Note(
                absl::StrCat("client ", client_id_, " hears ", news->ShortDebugString()));
          reader_->Hear(*news);
          // This stands in for the dispatcher's hold on a heartbeat.
          scene_.world.After(absl::Milliseconds(scene_.world.Below(600)), [this, beat] {
            if (beat == beats_ && host.alive) Beat();
          });
        });
  }

  const LaneScene scene_;
  std::unique_ptr<SimulatedReader> reader_;
  int64_t client_id_ = 0;
  int64_t beats_ = 0;
  int64_t edition_ = 0;
};

}  // namespace feedline::simulation
