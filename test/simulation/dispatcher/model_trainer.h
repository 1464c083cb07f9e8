#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "simulation/dispatcher/model_worker.h"
#include "support/parsed.h"

namespace feedline::simulation {

// A stock trainer: it learns of tasks only from heartbeats, and never rereads one that has ended.
class ModelTrainer {
 public:
  using Read = std::function<int64_t(const wire::TaskInfo&)>;

  ModelTrainer(World& world, ModelDispatcher& dispatcher, int64_t client_id, bool coordinated)
      : world_(world), dispatcher_(dispatcher), client_id_(client_id), coordinated_(coordinated) {}

  void Beat() {
    wire::ClientHeartbeatRequest request;
    request.set_iteration_client_id(client_id_);
    if (coordinated_) request.set_current_round(round_);
    if (stop_before_.has_value()) request.set_blocked_round(*stop_before_);
    dispatcher_.Call(
        [request, this](DispatcherState& state) {
          return Parsed<wire::ClientHeartbeatResponse>(
              state.ClientHeartbeat(request, world_.now()));
        },
        [this, beat = ++beats_](const auto& response) {
          if (absl::IsDataLoss(response.status())) failed_ = true;
          world_.Expect(response.ok() || failed_, response.status().ToString());
          if (response.ok() && beat == beats_) Hear(*response);
        });
  }

  void Step(const Read& read) {
    if (coordinated_ && !tasks_.empty())
      round_ = std::min(round_ + world_.Below(4), stop_before_.value_or(INT64_MAX));
    if (coordinated_ || finished_) return;
    for (const wire::TaskInfo& task : tasks_) {
      for (int burst = world_.Below(6); burst > 0 && !ended_.contains(task.task_id()); --burst) {
        if (read(task) == ModelWorker::kEnd) ended_.insert(task.task_id());
      }
    }
  }

  int64_t client_id() const { return client_id_; }
  bool finished() const { return finished_ || failed_; }
  bool failed() const { return failed_; }
  bool blocked() const { return stop_before_.has_value(); }
  const std::vector<wire::TaskInfo>& tasks() const { return tasks_; }
  const std::map<int64_t, int64_t>& starting_rounds() const { return starting_rounds_; }

 private:
  void Hear(const wire::ClientHeartbeatResponse& response) {
    finished_ = response.iteration_finished();
    tasks_.assign(response.task_info().begin(), response.task_info().end());
    if (!response.has_block_round()) stop_before_.reset();
    if (response.has_block_round() && round_ < response.block_round())
      stop_before_ = response.block_round();
    if (!coordinated_) return;
    for (const wire::TaskInfo& task : tasks_) {
      const auto [known, is_new] = starting_rounds_.emplace(task.task_id(), task.starting_round());
      world_.Expect(!is_new || round_ <= task.starting_round(),
                    "a consumer heard of a task after its first round");
      world_.Expect(known->second == task.starting_round(), "a task's first round changed");
    }
  }

  World& world_;
  ModelDispatcher& dispatcher_;
  const int64_t client_id_;
  const bool coordinated_;
  int beats_ = 0;
  bool finished_ = false;
  bool failed_ = false;
  std::vector<wire::TaskInfo> tasks_;
  std::set<int64_t> ended_;

  int64_t round_ = 0;
  std::optional<int64_t> stop_before_;
  std::map<int64_t, int64_t> starting_rounds_;
};

}  // namespace feedline::simulation
