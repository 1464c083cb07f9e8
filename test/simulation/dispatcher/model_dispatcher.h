#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/synthetic/synthetic_engine.h"
#include "services/dispatcher/effects/split_fetch.h"
#include "services/dispatcher/state/dispatcher_state.h"
#include "simulation/world.h"
#include "support/testing.h"

namespace feedline::simulation {

// The real state machine, split fetches and records, with a model of the process and disk around
// them.
class ModelDispatcher {
 public:
  using SplitReply = std::function<void(const absl::StatusOr<wire::GetSplitResponse>&)>;

  ModelDispatcher(World& world, DispatcherState::Options options, int64_t splits)
      : world_(world),
        options_(std::move(options)),
        graph_(SyntheticDataset{.count = splits}.ToGraph()) {
    options_.stored = true;
    Start();
    world_.Every(absl::Milliseconds(500), [this] {
      Handle([this](DispatcherState& state) { Tick(state); });
      return true;
    });
  }

  bool up() const { return state_ != nullptr; }
  // Rises with each crash, which breaks every connection.
  int life() const { return life_; }
  Records& disk() { return disk_; }

  // Runs a request's handler, unless the dispatcher is down.
  void Handle(const std::function<void(DispatcherState&)>& handler) {
    if (!up()) return;
    handler(*state_);
    ApplyEffects();
  }

  void WhenDurable(const World::Event& reply) {
    if (replies_before_commit || (!committing_ && !state_->has_changes())) {
      reply();
    } else {
      waiting_.push_back(reply);
    }
  }

  // Sends one attempt. `answer` maps the state to a response. Either message may go astray.
  template <typename Answer, typename Reply>
  void Call(const Answer& answer, const Reply& reply) {
    world_.Send([this, answer, reply] {
      Handle([&](DispatcherState& state) {
        WhenDurable([this, reply, response = answer(state)] {
          world_.Send([reply, response] { reply(response); });
        });
      });
    });
  }

  // `reply` runs once the answer is durable.
  SplitRequestHandle Park(SplitReply reply) {
    parked_[++requests_taken_] = std::move(reply);
    return {requests_taken_};
  }

  void Crash(absl::Duration downtime) {
    if (!up()) return;
    state_.reset();
    ++life_;
    committing_ = false;
    waiting_.clear();
    parked_.clear();
    world_.After(downtime, [this] { Start(); });
  }

  std::function<void(const wire::TaskDef&)> push;
  std::function<bool(const std::string& address)> probe;
  // A planted bug.
  bool replies_before_commit = false;
  int presumed_dead = 0;

 private:
  void Start() {
    state_ = std::make_unique<DispatcherState>(options_);
    const absl::Status restored = state_->Restore(disk_, world_.now());
    world_.Expect(restored.ok(), restored.ToString());
    if (!restored.ok()) state_.reset();
    source_ = std::move(Must(SyntheticEngine().MakeSplitSources(graph_)).front());
  }

  // Runs `event` later, unless the dispatcher crashes first.
  void Later(int most_ms, const std::function<void(DispatcherState&)>& event) {
    world_.After(absl::Milliseconds(world_.Below(most_ms)), [this, event, life = life_] {
      if (life == life_) Handle(event);
    });
  }

  void Tick(DispatcherState& state) {
    for (const std::string& address : state.Tick(world_.now())) {
      Later(3000, [this, address, alive = probe(address)](DispatcherState& later) {
        presumed_dead += int{!alive};
        later.OnProbed(address, alive ? absl::OkStatus() : absl::UnavailableError(""),
                       world_.now());
      });
    }
    if (world_.OneIn(20)) state.Housekeep(world_.now());
  }

  void ApplyEffects() {
    const Effects effects = state_->TakeEffects();
    for (const auto* lines : {&effects.log, &effects.warnings}) {
      for (const std::string& line : *lines) world_.Note(line);
    }
    for (const Effects::SplitAnswer& answer : effects.split_answers) {
      WhenDurable([reply = parked_.extract(answer.request_id).mapped(), result = answer.result] {
        reply(result);
      });
    }
    for (const wire::TaskDef& task : effects.new_tasks) WhenDurable([this, task] { push(task); });
    for (const Effects::SplitFetch& order : effects.fetches) {
      Later(20, [this, order](DispatcherState& state) {
        SplitFetch fetch(order.order);
        fetch.Run(*source_, [] {});
        if (SplitService* splits = state.SplitsOf(order.epoch_id))
          splits->OnFetched(order.source, fetch.TakePart(), world_.now());
      });
    }
    if (!committing_ && state_->has_changes()) Commit();
  }

  // A crash may come before the write, or between the write and its replies.
  void Commit() {
    committing_ = true;
    Later(10, [this, changes = state_->TakeChanges(),
               replies = std::exchange(waiting_, {})](DispatcherState&) {
      for (const auto& [key, value] : changes) {
        disk_[key] = value;
        if (value == nullptr) disk_.erase(key);
      }
      Later(10, [this, replies](DispatcherState& state) {
        committing_ = false;
        for (const World::Event& reply : replies) reply();
        if (state.has_changes()) return;
        for (const World::Event& reply : std::exchange(waiting_, {})) reply();
      });
    });
    if (world_.storm && crashes_in_commits_ && world_.OneIn(25)) {
      world_.After(absl::Milliseconds(world_.Below(20)),
                   [this] { Crash(absl::Milliseconds(world_.Below(2000))); });
    }
  }

  World& world_;
  DispatcherState::Options options_;
  const std::string graph_;
  const bool crashes_in_commits_ = !world_.OneIn(4);
  Records disk_;
  int life_ = 0;

  std::unique_ptr<DispatcherState> state_;
  std::unique_ptr<SplitSource> source_;
  bool committing_ = false;
  std::vector<World::Event> waiting_;
  std::map<int64_t, SplitReply> parked_;
  int64_t requests_taken_ = 0;
};

}  // namespace feedline::simulation
