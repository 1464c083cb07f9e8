#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "simulation/lanes/simulated_rank.h"

namespace feedline::simulation {

// Each step has one element for each rank, as the numbers of its records. It lacks those of the
// last ranks if it is kept short.
using Steps = std::vector<std::vector<std::string>>;

// Ranks that take steps and save a state after each. They can all be killed, and resumed from one
// of those in another number. It must outlast the history.
class SimulatedTraining {
 public:
  // `options` has all but the rank and the buffer. It stops after `most_steps`.
  SimulatedTraining(const LaneScene& scene, ReadOptions options, int64_t job_id, size_t most_steps)
      : scene_(scene), options_(std::move(options)), job_id_(job_id), most_steps_(most_steps) {
    StartRanks();
  }

  int64_t ranks() const { return options_.world_size; }
  bool has_resumed() const { return runs_ > 1; }
  bool has_resized() const { return has_resized_; }
  const absl::Status& failure() const { return failure_; }
  bool finished() const {
    return !failure_.ok() || std::ranges::all_of(trainers_, &Trainer::finished);
  }
  // Those that have not been undone.
  const Steps& steps() const { return steps_; }
  size_t largest_state() const { return largest_state_; }

  Host& HostOf(int rank) { return trainers_[rank].rank->host; }
  void Pause(int rank, absl::Time until) {
    trainers_[rank].paused_until = std::max(trainers_[rank].paused_until, until);
  }

  // Goes back to some step that every rank has taken.
  void KillAndResume(int64_t ranks) {
    const size_t common = std::ranges::min(trainers_, {}, &Trainer::step).step;
    const size_t step =
        common - std::min<size_t>(scene_.world.Below(3), common - (states_.begin()->first));
    scene_.world.Note(absl::StrCat("the ranks are killed, and ", ranks, " resume at step ", step));
    Stop();
    steps_.resize(step);
    states_ = {{step, states_.at(step)}};
    has_resized_ |= std::exchange(options_.world_size, ranks) != ranks;
    StartRanks();
  }

  void Stop() {
    for (const Trainer& trainer : trainers_) trainer.rank->Kill();
  }

 private:
  struct Trainer {
    SimulatedRank* rank = nullptr;
    size_t step = 0;
    int slowest_us = 1;
    absl::Time paused_until = absl::InfinitePast();
    bool finished = false;
  };

  void StartRanks() {
    World& world = scene_.world;
    const auto& [step, state] = *states_.begin();
    wire::GetOrCreateIterationRequest request = EpochRequestFor(options_, {.id = 1}, job_id_);
    *request.mutable_reading() = ReadingFor(options_);
    if (runs_++ > 0) request.mutable_reading()->set_state_checksum(runs_);
    trainers_.clear();
    for (int rank = 0; rank < ranks(); ++rank) {
      ReadOptions options = SimulatedReader::RandomOptions(world, "");
      options.rank = rank;
      options.ordered = options_.ordered;
      options.lanes = options_.lanes;
      trainers_.push_back({&all_ranks_.emplace_back(scene_, options, state, request), step,
                           world.OneIn(2) ? 2000 : 100'000});
      StepSoon(rank);
    }
  }

  void StepSoon(int rank) {
    const Trainer& trainer = trainers_[rank];
    const absl::Duration pause = absl::Microseconds(scene_.world.Below(trainer.slowest_us));
    scene_.world.After(std::max(pause, trainer.paused_until - scene_.world.now()),
                       [this, rank, run = runs_] {
                         if (run == runs_ && trainers_[rank].rank->host.alive) Step(rank);
                       });
  }

  void Step(int rank) {
    Trainer& trainer = trainers_[rank];
    if (in_lockstep_ && std::ranges::any_of(trainers_, [&](const Trainer& other) {
          return other.step < trainer.step && !other.finished;
        })) {
      Pause(rank, scene_.world.now() + absl::Milliseconds(50));
      StepSoon(rank);
      return;
    }
    SimulatedReader& reader = trainer.rank->reader();
    std::string text;
    const absl::StatusOr<Reader::Step> step =
        trainer.step < most_steps_ ? reader.Take(text) : Reader::Step::kEnd;
    if (!step.ok()) {
      failure_ = step.status();
    } else if (*step == Reader::Step::kNotYet) {
      reader.inbox().WhenReady([this, rank] { StepSoon(rank); });
    } else if (*step == Reader::Step::kElement) {
      scene_.world.Note(absl::StrCat("rank ", rank, " has ", text, " in step ", trainer.step));
      Keep(rank, trainer.step++, std::move(text));
      SaveState(trainer);
      StepSoon(rank);
    } else {
      trainer.finished = true;
      // It would leave the epoch when its process ended.
      if (trainer.step == most_steps_) reader.Close(nullptr);
    }
  }

  void Keep(size_t rank, size_t step, std::string element) {
    steps_.resize(std::max(steps_.size(), step + 1));
    steps_[step].resize(std::max(steps_[step].size(), rank + 1));
    steps_[step][rank] = std::move(element);
  }

  void SaveState(const Trainer& trainer) {
    stored::ReaderState state;
    ABSL_CHECK_OK(trainer.rank->reader().tasks().Save(state));
    largest_state_ = std::max(largest_state_, state.ByteSizeLong());
    const auto [first, is_first] = states_.try_emplace(trainer.step, state);
    scene_.world.Expect(is_first || first->second.SerializeAsString() == state.SerializeAsString(),
                        "two ranks have different states after one step");
  }

  const LaneScene scene_;
  ReadOptions options_;
  const int64_t job_id_;
  const size_t most_steps_;
  const bool in_lockstep_ = !scene_.world.OneIn(4);
  std::deque<SimulatedRank> all_ranks_;
  std::vector<Trainer> trainers_;
  int runs_ = 0;
  bool has_resized_ = false;
  Steps steps_;
  // By the number of steps taken.
  std::map<size_t, stored::ReaderState> states_ = {{0, {}}};
  size_t largest_state_ = 0;
  absl::Status failure_;
};

}  // namespace feedline::simulation
