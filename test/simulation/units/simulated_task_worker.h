#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "services/worker/task/task_lifecycle.h"
#include "simulation/units/simulated_network.h"

namespace feedline::simulation {

// One run of a worker process: its table of tasks, its heartbeats and its drain. It must outlast
// the history.
template <typename Task>
class SimulatedTaskWorker {
 public:
  using Scene = Task::Scene;

  SimulatedTaskWorker(const Scene& scene, std::string address, int64_t uid)
      : scene_(scene),
        address_(std::move(address)),
        uid_(uid),
        port_(scene.world, scene.loop, uid,
              [this](const auto& stream, auto open) { OnOpened(stream, std::move(open)); }) {
    scene.network.Listen(address_, host, port_);
    Beat();
  }

  const std::string& address() const { return address_; }

  void Add(const wire::TaskDef& definition) {
    if (!host.alive || draining_ || tasks_.contains(definition.task_id())) return;
    tasks_[definition.task_id()] =
        &all_tasks_.emplace_back(scene_, host, uid_, port_.budget(), definition);
  }

  // The dispatcher finds that the Lifeline call has ended.
  void CloseLifeline() const {
    scene_.world.Send([this] {
      scene_.dispatcher.Handle(
          [this](DispatcherState& state) { state.OnConnectionClosed(address_, uid_); });
    });
  }

  void Kill() {
    host.alive = false;
    scene_.network.Break(host);
    for (const auto& [id, task] : tasks_) task->Cancel();
  }

  void Freeze(absl::Time until) {
    host.no_dispatcher_until = std::max(host.no_dispatcher_until, until);
    scene_.network.Stall(host, until);
    for (const auto& [id, task] : tasks_) task->Freeze(until);
  }

  void Drain(absl::Duration timeout) {
    if (std::exchange(draining_, true)) return;
    for (const auto& [id, task] : tasks_) task->Drain();
    scene_.world.Every(absl::Milliseconds(100), [this, deadline = scene_.world.now() + timeout] {
      return host.alive && GoOnDraining(deadline);
    });
  }

  Host host;

 private:
  using Stage = TaskLifecycle::Stage;

  static constexpr absl::Duration kLeavePatience = absl::Seconds(2);

  bool GoOnDraining(absl::Time deadline) {
    const absl::Time now = scene_.world.now();
    bool busy = false;
    for (const auto& [id, task] : tasks_) {
      now < deadline ? task->PollDrain() : task->Abandon();
      busy = busy || task->stage() < Stage::kCompleted || task->reporting_end();
    }
    if (busy && now < deadline + kLeavePatience) return true;
    if (!busy && scene_.network.Reaches(host)) {
      wire::WorkerHeartbeatRequest request = Describe();
      request.set_intent(wire::WorkerHeartbeatRequest::LEAVE);
      scene_.dispatcher.Call(Handler(request), [](const auto& /*response*/) {});
    }
    // Its last replies get out first.
    scene_.world.After(absl::Milliseconds(10), [this] {
      Kill();
      CloseLifeline();
    });
    return false;
  }

  void OnOpened(const std::shared_ptr<ReaderStream>& stream, wire::StreamRequest open) {
    const int64_t id = open.open().task_id();
    if (tasks_.contains(id)) {
      tasks_.at(id)->Subscribe(stream, std::move(open));
    } else {
      stream->End(completed_.contains(id) ? absl::OkStatus() : absl::UnavailableError("No task."));
    }
  }

  wire::WorkerHeartbeatRequest Describe() const {
    wire::WorkerHeartbeatRequest request;
    request.set_worker_address(address_);
    request.set_worker_uid(uid_);
    request.set_is_feedline(true);
    request.set_heartbeat_interval_ms(absl::ToInt64Milliseconds(interval_));
    if (draining_) request.set_intent(wire::WorkerHeartbeatRequest::DRAIN);
    for (const auto& [id, task] : tasks_) {
      request.add_current_tasks(id);
      auto& active = *request.add_active_tasks();
      active.set_task_id(id);
      active.set_unread(task->stage() == Stage::kUnread);
    }
    return request;
  }

  std::function<absl::StatusOr<wire::WorkerHeartbeatResponse>(DispatcherState&)> Handler(
      const wire::WorkerHeartbeatRequest& request) const {
    return [this, request](DispatcherState& state) {
      return state.WorkerHeartbeat(request, scene_.world.now());
    };
  }

  void Beat() {
    scene_.network.CallUntilAnswered(host, Handler(Describe()), [this](const auto& response) {
      if (response.ok()) {
        for (const wire::TaskDef& task : response->new_tasks()) Add(task);
        for (const int64_t id : response->tasks_to_delete()) Delete(id);
      } else {
        scene_.world.Expect(false, "a heartbeat was refused: " + response.status().ToString());
      }
      scene_.world.After(interval_, [this] { Beat(); });
    });
  }

  void Delete(int64_t id) {
    const auto entry = tasks_.extract(id);
    if (entry.empty()) return;
    if (entry.mapped()->stage() == Stage::kCompleted) completed_.insert(id);
    entry.mapped()->Cancel();
  }

  const Scene scene_;
  const std::string address_;
  const int64_t uid_;
  const absl::Duration interval_ = absl::Milliseconds(800 + scene_.world.Below(1500));
  SimulatedPort port_;
  std::deque<Task> all_tasks_;
  std::map<int64_t, Task*> tasks_;
  std::set<int64_t> completed_;
  bool draining_ = false;
};

}  // namespace feedline::simulation
