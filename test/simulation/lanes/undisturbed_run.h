#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "simulation/lanes/simulated_training.h"
#include "units/lanes/sequence.h"

namespace feedline::simulation {

// Works out one rank's elements of an ordered epoch, with no worker, network or fault. It runs each
// lane once, from its start.
class UndisturbedRun final : Sequence::Listener {
 public:
  // Returns up to `most_steps` steps of all the ranks.
  static Steps StepsOf(const LaneScene& scene, const wire::Reading& reading, size_t most_steps) {
    Steps steps;
    for (int64_t rank = 0; rank < reading.world_size(); ++rank) {
      for (auto& [step, element] : UndisturbedRun(scene, reading, rank).Run(most_steps)) {
        if (std::cmp_greater_equal(step, most_steps)) break;
        steps.resize(std::max<size_t>(steps.size(), step + 1));
        steps[step].push_back(std::move(element));
      }
    }
    return steps;
  }

 private:
  struct Lane {
    Lane(const LaneScene& scene, std::shared_ptr<LaneSupply> real)
        : supply(std::move(real)), engine(scene.world, scene.dataset, /*shard=*/0, sleepless) {}

    std::shared_ptr<LaneSupply> supply;
    SleeplessSupply sleepless{supply};
    ModelEngine engine;
    std::vector<std::string> elements;
  };

  UndisturbedRun(const LaneScene& scene, const wire::Reading& reading, int64_t rank)
      : scene_(scene),
        sequence_(plan(), reading, rank,
                  Course(plan(), TakenRecords(plan()), /*uses_all_lanes=*/true), *this) {
    wire::LaneSchedule schedule;
    schedule.set_horizon(INT64_MAX);
    schedule.add_changes()->set_lanes(plan().one_worker ? 1 : reading.lanes());
    sequence_.Follow(schedule);
  }

  const UnitPlan& plan() const { return scene_.dataset.plan(); }

  std::map<int64_t, std::string> Run(size_t most_steps) && {
    while (!sequence_.outcome().has_value() && std::cmp_less(sequence_.sure_steps(), most_steps)) {
      if (!sequence_.Advance()) MakeMark(sequence_.awaited_lane().value_or(0));
    }
    return std::move(shares_);
  }

  void MakeMark(int64_t index) {
    const int64_t leg = sequence_.leg();
    if (!lanes_.contains({leg, index})) {
      lanes_.try_emplace({leg, index}, scene_,
                         Must(LaneSupply::Create(plan(), sequence_.StartOf(leg, index, 0), index, 0,
                                                 scene_.loop)));
    }
    Lane& lane = lanes_.at({leg, index});
    while (!lane.engine.has_batch() && !lane.engine.ended()) lane.engine.Step();
    if (!lane.engine.has_batch()) {
      sequence_.AddMarks(index, {lane.supply->EndMark()});
      return;
    }
    const ModelEngine::Batch batch = lane.engine.TakeBatch();
    lane.elements.push_back(batch.text);
    sequence_.AddMarks(index, {lane.supply->MarkOf(batch.label)});
  }

  void OnShare(const Sequence::Share& share) override {
    shares_[share.step] = lanes_.at({share.leg, share.lane}).elements.at(share.index);
  }
  void OnWithdrawn(int64_t step) override {
    shares_.erase(shares_.lower_bound(step), shares_.end());
  }
  void OnLeg() override {}

  const LaneScene scene_;
  Sequence sequence_;
  std::map<std::pair<int64_t, int64_t>, Lane> lanes_;
  std::map<int64_t, std::string> shares_;
};

}  // namespace feedline::simulation
