#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "feedline/wire/lanes.pb.h"
#include "units/lanes/course.h"

namespace feedline {

// Puts the lanes' elements into one order, and cuts that into steps that have one element for each
// rank. Every rank runs its own Sequence, and all come to the same result.
//
// A state machine with no I/O, clock or lock.
class Sequence {
 public:
  // An element of this rank's.
  struct Share {
    int64_t step = 0;
    int64_t leg = 0;
    int64_t lane = 0;
    int64_t index = 0;
    uint32_t checksum = 0;
    size_t bytes = 0;
  };

  class Listener {
   public:
    // Shares come in the order of their steps. Only those below sure_steps() may be handed over.
    virtual void OnShare(const Share& share) = 0;
    // The shares from this step on are void.
    virtual void OnWithdrawn(int64_t step) = 0;
    // A leg has begun, and its running lanes' marks are wanted.
    virtual void OnLeg() = 0;

   protected:
    ~Listener() = default;
  };

  // `plan` is the one that `start` has, and must outlive this.
  Sequence(const UnitPlan& plan, const wire::Reading& reading, int64_t rank, Course start,
           Listener& listener);

  void Follow(const wire::LaneSchedule& schedule);
  // For a lane of the present leg.
  void AddMarks(int64_t lane, std::vector<Mark> marks);

  // Takes the sequence one action further. Returns false if it has ended, or must first get a mark
  // or a later horizon.
  bool Advance();

  const Course& course() const { return ahead_; }
  // Legs count from 1.
  int64_t leg() const { return leg_; }
  // No element of an earlier leg can still become a share.
  int64_t oldest_leg_in_use() const;
  // The lane without whose next mark it cannot go on.
  std::optional<int64_t> awaited_lane() const;
  // For a lane of the present leg: the number of its first element that has no place yet.
  int64_t placed(int64_t lane) const { return ahead_.marks_used(lane); }

  // The step that it is working out.
  int64_t step() const { return step_; }
  int64_t sure_steps() const { return sure_steps_; }
  int64_t horizon() const { return horizon_; }
  // It is an error, or OK at the epoch's end.
  const std::optional<absl::Status>& outcome() const { return outcome_; }
  int64_t padded() const { return padded_; }
  int64_t dropped() const { return dropped_; }
  // How many marks it keeps for steps that have not been taken.
  size_t backlog() const { return log_.size(); }

  // Returns what a worker needs to begin a lane at one element. That must be an element of a step
  // that has not been taken, or one that has no place in the order yet.
  wire::LaneStart StartOf(int64_t leg, int64_t lane, int64_t index) const;

  // The trainer has taken that many steps, which are sure.
  void OnTaken(int64_t steps);
  const Course& taken() const { return taken_; }

 private:
  // One change of the course, and the step with which it counts as taken.
  struct Entry {
    bool is_element() const { return course == nullptr && mark.kind == Mark::Kind::kElement; }

    int64_t step = 0;
    int64_t leg = 0;
    int64_t lane = 0;
    int64_t index = 0;
    Mark mark;
    // If set, it takes the place of the course, and there is no mark.
    std::shared_ptr<const Course> course;
    bool ends_lap = false;
  };

  static void Replay(const Entry& entry, Course& course);
  bool BeginStep();
  void UseMark();
  void Offer(const Entry& element);
  void BeginLeg();
  void WithdrawUnsureSteps();
  void EndLap();
  void EndShortStep();
  void NoteCourse();

  const UnitPlan& plan_;
  const int64_t rank_;
  const int64_t ranks_;
  const wire::Reading::Remainder remainder_;
  const bool spreads_;
  Listener& listener_;

  // The course as far as the trainer has taken it, and the course that runs ahead. log_ holds the
  // changes that lead from the first to the second.
  Course taken_;
  Course ahead_;
  std::deque<Entry> log_;
  int64_t taken_leg_ = 1;
  int64_t leg_ = 0;
  // By lane, those that have not had their turn.
  std::vector<std::deque<Mark>> marks_;
  SourceAudit source_audit_;

  int64_t horizon_ = 0;
  // By step, those that are still to come.
  std::map<int64_t, int64_t> lane_changes_;
  int64_t last_change_ = -1;
  int64_t lanes_ = 0;

  int64_t step_ = 0;
  // How many elements that step has, and the leg of its first.
  int64_t filled_ = 0;
  int64_t step_leg_ = 0;
  int64_t sure_steps_ = 0;
  // Negative if the lap had begun before this reader did.
  int64_t first_step_of_lap_;
  int64_t padded_ = 0;
  int64_t dropped_ = 0;
  std::optional<absl::Status> outcome_;
};

}  // namespace feedline
