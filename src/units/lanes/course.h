#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "feedline/wire/lanes.pb.h"
#include "units/lanes/closing.h"
#include "units/lanes/lane_units.h"
#include "units/lanes/mark.h"

namespace feedline {

// Tracks how far an epoch's lanes have come, and whose turn is next. That depends only on the
// marks. So all ranks agree on it without talking to each other, and so does a run that resumes
// from a saved copy.
//
// A state machine with no I/O, clock or lock. The plan must outlive it.
class Course {
 public:
  // A lane waits if it has finished this many units more than another lane. That keeps the state
  // small, and makes the lanes end together.
  static constexpr int64_t kLongestLead = 3;

  // It begins between legs.
  Course(const UnitPlan& plan, TakenRecords taken, bool uses_all_lanes);

  // Goes on with a leg that Save gave. Returns false if that does not fit the plan.
  [[nodiscard]] bool Restore(const wire::Leg& leg);
  // A closing leg is left out, since it follows from what is taken.
  wire::Leg Save() const;

  const TakenRecords& taken() const { return taken_; }

  // 0 between legs.
  int64_t lanes() const { return leg_.lanes_size(); }
  // Until the next leg, or EndLap.
  bool closing() const { return closing_ != nullptr; }
  int64_t turn() const { return leg_.turn(); }
  bool IsRunning(int64_t lane) const { return LaneAt(lane).stage() == wire::Leg::Lane::RUNNING; }
  // How many of the lane's marks have had their turn.
  int64_t marks_used(int64_t lane) const { return marks_used_[lane]; }
  // Whether every running lane gets its turn.
  bool visits_all_lanes() const;

  // Takes the next mark of the lane whose turn it is. That may end the leg.
  void Apply(const Mark& mark);
  // Applies what a mark says about units, but not its element. That element's records will have to
  // be made again.
  void Learn(const Mark& mark);
  void EndLeg() { leg_.clear_lanes(); }

  // What a worker needs to begin the lane after `marks`, which are its next ones.
  wire::LaneStart StartOf(int64_t lane, std::span<const Mark* const> marks) const;

  // The methods from here on are for the time between legs. If batches span laps, they treat all
  // laps as one.

  // Returns nullopt until every unit of the lap has been read through.
  std::optional<std::vector<Leftover>> FindLeftovers();
  void BeginLeg(int64_t lanes);
  void BeginClosing(std::vector<ClosingLane> lanes);
  void EndLap();

 private:
  const wire::Leg::Lane& LaneAt(int64_t lane) const { return leg_.lanes(static_cast<int>(lane)); }
  int64_t end_lap() const;
  LaneGrid Grid() const;
  void PassTurn(int64_t first_choice);
  bool MayGo(int64_t lane) const;
  void FindSlowestLane();
  // Returns whether the input's units should grow, which takes a new leg.
  bool Sample(const Mark::Finished& finished);
  int64_t Fit(int64_t input, int64_t wanted_positions, int64_t lanes) const;

  const UnitPlan* plan_;
  TakenRecords taken_;
  wire::Leg leg_;
  std::vector<int64_t> marks_used_;
  // The fewest finished units of a lane that has more.
  int64_t slowest_ = 0;
  std::shared_ptr<const std::vector<ClosingLane>> closing_;
};

}  // namespace feedline
