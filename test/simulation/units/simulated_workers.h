#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <vector>

#include "simulation/units/simulated_task_worker.h"

namespace feedline::simulation {

inline std::string WorkerAddress(int index) { return absl::StrCat("127.0.0.1:", index + 1); }

// The workers of one history, and the faults that strike them. Each of some slots has one at a
// time.
template <typename Task>
class SimulatedWorkers {
 public:
  SimulatedWorkers(const Task::Scene& scene, int slots, bool keep_addresses)
      : scene_(scene), slots_(slots), keep_addresses_(keep_addresses), workers_(slots) {
    scene.dispatcher.probe = [this](const std::string& address) {
      return network_.AnswersProbe(address);
    };
    scene.dispatcher.push = [this](const wire::TaskDef& task) {
      world_.Send([this, task] {
        for (Worker* worker : workers_) {
          if (worker->address() == task.worker_address() && network_.Reaches(worker->host))
            worker->Add(task);
        }
      });
    };
  }

  int restarts() const { return restarts_; }

  // Starts a worker in each of the first `slots` slots that has none alive.
  void Revive(int slots) {
    for (int slot = 0; slot < slots; ++slot) {
      if (workers_[slot] == nullptr || !workers_[slot]->host.alive) Start(slot);
    }
  }

  void KillAll() {
    for (Worker& worker : runs_) worker.Kill();
  }

  void Strike(int slot, absl::Time until) {
    Worker& worker = *workers_[slot];
    if (!worker.host.alive) {
      Start(slot);
      return;
    }
    const auto note = [&](std::string_view fault) {
      world_.Note(absl::StrCat("worker ", worker.address(), " ", fault, " (",
                               absl::ToUnixMillis(until), " ms)"));
    };
    switch (world_.Below(8)) {
      case 0:
      case 1:
        note("drains");
        worker.Drain(world_.UpTo(world_.OneIn(2) ? 200 : 15'000));
        break;
      case 2:
        note("freezes");
        worker.Freeze(until);
        break;
      case 3:
        note("loses the dispatcher, and goes on serving");
        worker.host.no_dispatcher_until = std::max(worker.host.no_dispatcher_until, until);
        worker.CloseLifeline();
        break;
      case 4:
        note("loses its readers");
        worker.host.no_streams_until = std::max(worker.host.no_streams_until, until);
        network_.Break(worker.host);
        break;
      default:
        note("is killed");
        worker.Kill();
        if (!world_.OneIn(4)) worker.CloseLifeline();
        if (world_.OneIn(2)) Start(slot);
    }
  }

 private:
  using Worker = SimulatedTaskWorker<Task>;

  // A slot has two addresses, unless it is a place in the roster.
  void Start(int slot) {
    restarts_ += int{workers_[slot] != nullptr};
    const bool moves = !keep_addresses_ && workers_[slot] != nullptr && world_.OneIn(2);
    workers_[slot] = &runs_.emplace_back(scene_, WorkerAddress(slot + (moves ? slots_ : 0)),
                                         std::ssize(runs_) + 1);
    world_.Note(absl::StrCat("worker ", workers_[slot]->address(), " starts"));
  }

  const Task::Scene scene_;
  World& world_ = scene_.world;
  SimulatedNetwork& network_ = scene_.network;
  const int slots_;
  const bool keep_addresses_;
  // Every run of a worker, and the present one in each slot.
  std::deque<Worker> runs_;
  std::vector<Worker*> workers_;
  int restarts_ = 0;
};

}  // namespace feedline::simulation
