#include "units/lanes/sequence.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_cat.h"
#include "units/reading.h"
#include "units/unit_dealer.h"

namespace feedline {

Sequence::Sequence(const UnitPlan& plan, const wire::Reading& reading, int64_t rank, Course start,
                   Listener& listener)
    : plan_(plan),
      rank_(rank),
      ranks_(reading.world_size()),
      remainder_(reading.remainder() == wire::Reading::SPREAD && plan.drops_remainder
                     ? wire::Reading::DROP
                     : reading.remainder()),
      spreads_(remainder_ == wire::Reading::SPREAD && ranks_ > 1 && plan.batch_size > 1 &&
               !plan.one_worker),
      listener_(listener),
      taken_(start),
      ahead_(std::move(start)),
      first_step_of_lap_(taken_.taken().any_delivered() ? -1 : 0) {
  if (ahead_.taken().complete()) outcome_ = absl::OkStatus();
}

void Sequence::Follow(const wire::LaneSchedule& schedule) {
  horizon_ = std::max(horizon_, schedule.horizon());
  for (const wire::LaneSchedule::Change& change : schedule.changes()) {
    if (change.step() <= last_change_) continue;
    last_change_ = change.step();
    lane_changes_[change.step()] = std::clamp<int64_t>(change.lanes(), 1, kMostLanes);
  }
}

void Sequence::AddMarks(int64_t lane, std::vector<Mark> marks) {
  std::ranges::move(marks, std::back_inserter(marks_[lane]));
}

bool Sequence::Advance() {
  if (outcome_.has_value() || (filled_ == 0 && !BeginStep())) return false;
  if (ahead_.lanes() == 0) {
    BeginLeg();
  } else if (leg_ == 0) {
    // It goes on with a leg from a state.
    marks_.resize(ahead_.lanes());
    ++leg_;
    listener_.OnLeg();
  } else if (marks_[ahead_.turn()].empty()) {
    return false;
  } else {
    UseMark();
  }
  return true;
}

bool Sequence::BeginStep() {
  if (step_ >= horizon_) return false;
  for (; !lane_changes_.empty() && lane_changes_.begin()->first <= step_;
       lane_changes_.erase(lane_changes_.begin()))
    lanes_ = lane_changes_.begin()->second;
  if (!ahead_.closing() && ahead_.lanes() != lanes_) ahead_.EndLeg();
  return lanes_ > 0;
}

void Sequence::UseMark() {
  const int64_t lane = ahead_.turn();
  const Entry& entry = log_.emplace_back(
      Entry{step_, leg_, lane, ahead_.marks_used(lane), std::move(marks_[lane].front())});
  marks_[lane].pop_front();
  for (const auto& [unit, summary] : entry.mark.finished) {
    if (source_audit_.Agrees(unit, summary)) continue;
    outcome_ = absl::DataLossError(absl::StrCat(
        "Two lanes found different elements in the source, before the end of ",
        unit.Describe(std::ssize(plan_.inputs), plan_.laps),
        ". Check that the files are the same on all workers, and do not change during an epoch."));
    return;
  }
  ahead_.Apply(entry.mark);
  if (!entry.is_element()) return;
  if (filled_ == 0) step_leg_ = leg_;
  if (filled_ == rank_) Offer(entry);
  if (++filled_ == ranks_) {
    ++step_;
    filled_ = 0;
  }
  // A step may have to share its records with the last, unless that has one for each rank.
  const bool next_has_enough =
      !spreads_ || ahead_.closing() || filled_ >= DivideRoundingUp(ranks_, plan_.batch_size);
  if (next_has_enough) sure_steps_ = step_;
}

void Sequence::Offer(const Entry& element) {
  listener_.OnShare({step_, element.leg, element.lane, element.index, element.mark.checksum(),
                     element.mark.bytes});
}

void Sequence::BeginLeg() {
  if (ahead_.closing()) {
    EndLap();
    return;
  }
  std::optional<std::vector<Leftover>> leftovers = ahead_.FindLeftovers();
  if (spreads_ && leftovers.has_value() && (filled_ > 0 || !leftovers->empty())) {
    WithdrawUnsureSteps();
    leftovers = ahead_.FindLeftovers();
  }
  if (leftovers.has_value()) {
    ahead_.BeginClosing(PlanClosing(*leftovers, plan_, spreads_ ? ranks_ : 1, lanes_));
  } else {
    ahead_.BeginLeg(lanes_);
  }
  ++leg_;
  marks_.assign(ahead_.lanes(), {});
  NoteCourse();
  listener_.OnLeg();
}

void Sequence::Replay(const Entry& entry, Course& course) {
  if (entry.course != nullptr) {
    course = *entry.course;
  } else {
    course.Apply(entry.mark);
  }
}

void Sequence::WithdrawUnsureSteps() {
  ahead_ = taken_;
  const auto is_sure = [this](const Entry& entry) {
    return entry.step < sure_steps_ || entry.ends_lap;
  };
  const auto unsure = std::find_if(log_.rbegin(), log_.rend(), is_sure).base();
  for (auto entry = log_.begin(); entry != unsure; ++entry) Replay(*entry, ahead_);
  for (auto entry = unsure; entry != log_.end(); ++entry) ahead_.Learn(entry->mark);
  ahead_.EndLeg();
  log_.erase(unsure, log_.end());
  step_ = sure_steps_;
  filled_ = 0;
  listener_.OnWithdrawn(step_);
}

void Sequence::EndLap() {
  const int64_t short_step = filled_;
  ahead_.EndLap();
  NoteCourse();
  log_.back().ends_lap = true;
  if (short_step > 0) EndShortStep();
  sure_steps_ = step_;
  const TakenRecords& taken = ahead_.taken();
  if (taken.complete()) {
    absl::Status status;
    for (int64_t input = 0; input < taken.inputs(); ++input)
      status.Update(
          CheckTally(plan_.inputs[input].tally, taken.input(input).tally(), taken.laps()));
    outcome_ = status;
  } else if (std::exchange(first_step_of_lap_, step_) == step_ && short_step > 0 &&
             plan_.laps == kEndlessSize) {
    outcome_ = absl::FailedPreconditionError(absl::StrCat(
        "A pass of the dataset has ", short_step, " elements for ", ranks_,
        " ranks, so every pass would be dropped. Repeat before batching, or choose the remainder "
        "'pad'."));
  }
}

void Sequence::EndShortStep() {
  const int64_t elements = std::exchange(filled_, 0);
  if (remainder_ == wire::Reading::DROP) {
    dropped_ += elements;
    listener_.OnWithdrawn(step_);
    return;
  }
  if (remainder_ != wire::Reading::KEEP) {
    padded_ += ranks_ - elements;
    int64_t place = 0;
    for (auto entry = log_.rbegin(); rank_ >= elements && place < elements; ++entry) {
      if (entry->is_element() && place++ == rank_ % elements) Offer(*entry);
    }
  }
  ++step_;
}

void Sequence::NoteCourse() {
  log_.push_back({.step = step_, .leg = leg_, .course = std::make_shared<const Course>(ahead_)});
}

int64_t Sequence::oldest_leg_in_use() const {
  if (outcome_.has_value()) return INT64_MAX;
  return filled_ > 0 ? step_leg_ : leg_;
}

std::optional<int64_t> Sequence::awaited_lane() const {
  const bool waits = !outcome_.has_value() && leg_ > 0 && ahead_.lanes() > 0 &&
                     (filled_ > 0 || step_ < horizon_) && marks_[ahead_.turn()].empty();
  return waits ? std::optional(ahead_.turn()) : std::nullopt;
}

wire::LaneStart Sequence::StartOf(int64_t leg, int64_t lane, int64_t index) const {
  const Course* course = taken_leg_ == leg ? &taken_ : nullptr;
  std::vector<const Mark*> marks;
  for (const Entry& entry : log_) {
    if (entry.leg != leg) continue;
    // A leg's first entry is its beginning, unless that has been taken.
    if (entry.course != nullptr && entry.course->lanes() > 0) course = entry.course.get();
    if (entry.course == nullptr && entry.lane == lane && entry.index < index)
      marks.push_back(&entry.mark);
  }
  return course->StartOf(lane, marks);
}

void Sequence::OnTaken(int64_t steps) {
  for (; !log_.empty() && log_.front().step < steps; log_.pop_front()) {
    Replay(log_.front(), taken_);
    taken_leg_ = log_.front().leg;
  }
}

}  // namespace feedline
