#include "units/lanes/course.h"

#include <algorithm>
#include <utility>

#include "units/mix.h"
#include "units/reading.h"
#include "units/unit_dealer.h"

namespace feedline {
namespace {

using LaneStage = wire::Leg::Lane;

// With this many records, a unit's own costs are small.
int64_t WantedRecords(const UnitPlan::Input& input) {
  return AsPositions(std::max<int64_t>(input.least_records, 256));
}

}  // namespace

Course::Course(const UnitPlan& plan, TakenRecords taken, bool uses_all_lanes)
    : plan_(&plan), taken_(std::move(taken)) {
  leg_.set_lap(taken_.FirstOpenLap());
  leg_.set_uses_all_lanes(uses_all_lanes);
  for (const UnitPlan::Input& input : plan.inputs) {
    const int64_t wanted = input.expands ? input.least_positions : WantedRecords(input);
    leg_.add_inputs()->set_wanted_positions(AsPositions(wanted));
  }
}

bool Course::Restore(const wire::Leg& leg) {
  const auto is_sound_input = [&leg](const wire::Leg::Input& input) {
    return input.wanted_positions() == AsPositions(input.wanted_positions()) &&
           (leg.lanes().empty() || input.positions() == AsPositions(input.positions())) &&
           IsCount(input.sampled_records()) && input.sampled_units() >= 0 &&
           input.sampled_units() <= kMostLanes;
  };
  const auto is_sound_lane = [](const wire::Leg::Lane& lane) {
    return IsCount(lane.records()) && IsCount(lane.finished_units());
  };
  if (leg.inputs_size() != taken_.inputs() || leg.lanes_size() > kMostLanes ||
      !IsCount(leg.serial()) || !IsCount(leg.lap()) || leg.lap() > taken_.FirstOpenLap() ||
      !IsCount(leg.turn()) || !std::ranges::all_of(leg.inputs(), is_sound_input) ||
      !std::ranges::all_of(leg.lanes(), is_sound_lane))
    return false;
  leg_ = leg;
  marks_used_.assign(lanes(), 0);
  FindSlowestLane();
  PassTurn(turn());
  return true;
}

wire::Leg Course::Save() const {
  wire::Leg leg = leg_;
  if (closing()) leg.clear_lanes();
  if (leg.lanes().empty()) leg.clear_turn();
  return leg;
}

int64_t Course::end_lap() const {
  if (!plan_->batches_span_laps) return leg_.lap() + 1;
  return taken_.laps() < 0 ? INT64_MAX : taken_.laps();
}

LaneGrid Course::Grid() const {
  LaneGrid grid{.lanes = lanes(), .end_lap = end_lap()};
  for (const wire::Leg::Input& input : leg_.inputs()) grid.positions.push_back(input.positions());
  return grid;
}

bool Course::MayGo(int64_t lane) const {
  return IsRunning(lane) && LaneAt(lane).finished_units() - slowest_ <= kLongestLead;
}

bool Course::visits_all_lanes() const {
  for (int64_t lane = 0; lane < lanes(); ++lane) {
    if (IsRunning(lane) && !MayGo(lane)) return false;
  }
  return !closing();
}

// A lane that has quit counts too, so the leg ends soon after.
void Course::FindSlowestLane() {
  slowest_ = INT64_MAX;
  for (const wire::Leg::Lane& lane : leg_.lanes()) {
    if (lane.stage() != LaneStage::ENDED) slowest_ = std::min(slowest_, lane.finished_units());
  }
}

void Course::PassTurn(int64_t first_choice) {
  for (int64_t choice = first_choice; choice < first_choice + lanes(); ++choice) {
    if (!MayGo(choice % lanes())) continue;
    leg_.set_turn(choice % lanes());
    return;
  }
  EndLeg();
}

void Course::Apply(const Mark& mark) {
  wire::Leg::Lane& lane = *leg_.mutable_lanes(static_cast<int>(turn()));
  ++marks_used_[turn()];
  const bool is_element = mark.kind == Mark::Kind::kElement;
  for (const PlacedRun& run : mark.runs) {
    is_element ? taken_.Take(run) : taken_.Drop(run);
    lane.set_records(lane.records() + run.count);
  }
  bool units_grow = false;
  for (const Mark::Finished& finished : mark.finished) {
    if (!taken_.Finish(finished.unit, finished.summary)) continue;
    lane.set_finished_units(lane.finished_units() + 1);
    units_grow |= Sample(finished);
  }
  if (!is_element)
    lane.set_stage(mark.kind == Mark::Kind::kEnd ? LaneStage::ENDED : LaneStage::QUIT);
  if (!is_element || !mark.finished.empty()) FindSlowestLane();
  // Closing lanes go one after another, so that their number has no effect on the order.
  units_grow ? EndLeg() : PassTurn(turn() + (closing() ? 0 : 1));
}

void Course::Learn(const Mark& mark) {
  if (mark.kind != Mark::Kind::kElement) {
    for (const PlacedRun& run : mark.runs) taken_.Drop(run);
  }
  for (const auto& [unit, summary] : mark.finished) taken_.Finish(unit, summary);
}

bool Course::Sample(const Mark::Finished& finished) {
  constexpr int64_t kLeastSample = 4;
  constexpr int64_t kFastestGrowth = 16;
  const auto& [unit, summary] = finished;
  wire::Leg::Input& input = *leg_.mutable_inputs(static_cast<int>(unit.input));
  // A pipeline for one worker may not give the same records twice, as a new leg would need.
  if (unit.end - unit.begin != input.positions() || summary.source_size.has_value() ||
      plan_->one_worker)
    return false;
  input.set_sampled_units(input.sampled_units() + 1);
  input.set_sampled_records(input.sampled_records() +
                            std::min<int64_t>(summary.records, INT32_MAX));
  if (input.sampled_units() < std::max(lanes(), kLeastSample)) return false;
  const int64_t wanted = WantedRecords(plan_->inputs[unit.input]) * input.sampled_units();
  const int64_t growth = std::min(wanted / (input.sampled_records() + 1), kFastestGrowth);
  input.clear_sampled_units();
  input.clear_sampled_records();
  const int64_t larger = AsPositions(input.positions() * growth);
  // One pass is enough to show that a repeated source has no records.
  const int64_t pass_size = plan_->inputs[unit.input].pass_size;
  if (!taken_.input(unit.input).had_record() && pass_size > 0 && larger > pass_size) return false;
  if (growth < 2 || Fit(unit.input, larger, lanes()) <= input.positions()) return false;
  input.set_wanted_positions(larger);
  return true;
}

int64_t Course::Fit(int64_t input, int64_t wanted_positions, int64_t lanes) const {
  const UnitPlan::Input& planned = plan_->inputs[input];
  int64_t positions = wanted_positions;
  const bool has_many_laps = plan_->batches_span_laps && (plan_->laps < 0 || plan_->laps > lanes);
  if (planned.size > 0 && !has_many_laps) {
    const int64_t least = leg_.uses_all_lanes() ? 1 : AsPositions(planned.least_positions);
    positions =
        EvenShare(planned.size, std::clamp<int64_t>(planned.size / least, 1, lanes), positions);
  }
  const int64_t step = AsPositions(planned.step);
  return AsPositions(DivideRoundingUp(positions, step) * step);
}

wire::LaneStart Course::StartOf(int64_t lane, std::span<const Mark* const> marks) const {
  wire::LaneStart start;
  if (closing()) {
    for (const Unit& piece : (*closing_)[lane].pieces) *start.add_pieces() = ToWire(piece);
    start.mutable_breaks()->Assign((*closing_)[lane].breaks.begin(),
                                   (*closing_)[lane].breaks.end());
    return start;
  }
  TakenRecords taken = taken_;
  int64_t records = LaneAt(lane).records();
  for (const Mark* mark : marks) {
    for (const PlacedRun& run : mark->runs) {
      taken.Take(run);
      records += run.count;
    }
    for (const auto& [unit, summary] : mark->finished) taken.Finish(unit, summary);
  }
  const LaneGrid grid = Grid();
  start.set_index(marks_used_[lane] + std::ssize(marks));
  start.set_records(records);
  start.set_salt(Mix(leg_.serial(), lane));
  start.set_lanes(grid.lanes);
  start.mutable_positions()->Assign(grid.positions.begin(), grid.positions.end());
  start.set_end_lap(grid.end_lap);
  *start.mutable_taken() =
      taken.Encode([&](const UnitPlace& unit) { return grid.LaneOf(unit) == lane; });
  return start;
}

std::optional<std::vector<Leftover>> Course::FindLeftovers() {
  taken_.EndBarrenRepeats(*plan_);
  std::vector<Leftover> leftovers;
  for (int64_t lap = taken_.FirstOpenLap(); lap < end_lap() && !taken_.complete();
       lap = taken_.FirstOpenLap(lap + 1)) {
    for (int64_t input = 0; input < taken_.inputs(); ++input) {
      const TakenRecords::Part& part = taken_.PartOf(lap, input);
      if (!part.end.has_value() || !part.begun.ContainsAll(0, *part.end)) return std::nullopt;
      for (const auto& [begin, open] : part.open) {
        if (!open.records.has_value()) return std::nullopt;
        leftovers.push_back({open.Rest({lap, input, begin, open.end}), *open.records});
        leftovers.back().unit.checksum = open.checksum;
      }
    }
  }
  return leftovers;
}

void Course::BeginLeg(int64_t lanes) {
  leg_.set_serial(leg_.serial() + 1);
  for (int input = 0; input < leg_.inputs_size(); ++input) {
    wire::Leg::Input& sizes = *leg_.mutable_inputs(input);
    sizes.set_positions(Fit(input, sizes.wanted_positions(), lanes));
    sizes.clear_sampled_units();
    sizes.clear_sampled_records();
  }
  for (int64_t lane = 0; lane < lanes; ++lane) leg_.add_lanes();
  const LaneGrid grid = Grid();
  for (int lane = 0; lane < lanes; ++lane) {
    if (!LaneUnits(*plan_, taken_, grid, lane).NextOfAnyInput().has_value())
      leg_.mutable_lanes(lane)->set_stage(LaneStage::ENDED);
  }
  marks_used_.assign(lanes, 0);
  slowest_ = 0;
  PassTurn(0);
}

void Course::BeginClosing(std::vector<ClosingLane> lanes) {
  closing_ = std::make_shared<const std::vector<ClosingLane>>(std::move(lanes));
  for (size_t lane = 0; lane < closing_->size(); ++lane) leg_.add_lanes();
  marks_used_.assign(closing_->size(), 0);
  slowest_ = 0;
  PassTurn(0);
}

void Course::EndLap() {
  closing_.reset();
  if (!taken_.complete()) taken_.EndLaps(0, end_lap());
  leg_.set_lap(taken_.FirstOpenLap());
  taken_.EndBarrenRepeats(*plan_);
}

}  // namespace feedline
