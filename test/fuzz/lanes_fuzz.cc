#include <optional>
#include <vector>

#include "absl/log/absl_check.h"
#include "fuzz/message_maker.h"
#include "fuzz/targets.h"
#include "services/worker/production/lane_supply.h"
#include "units/lanes/course.h"
#include "units/reader_state.h"

namespace feedline::fuzz {
namespace {

UnitPlan SomePlan(FuzzedDataProvider& input) {
  UnitPlan plan{.laps = input.PickValueInArray<int64_t>({1, 3, kEndlessSize}),
                .batches_span_laps = input.ConsumeBool(),
                .batch_size = input.ConsumeIntegralInRange(0, 4)};
  for (int count = input.ConsumeIntegralInRange(1, 2); count > 0; --count)
    plan.inputs.push_back({.size = input.PickValueInArray<int64_t>({9, kUnknownSize})});
  return plan;
}

// What a worker does with a rank's words.
void StartALane(const UnitPlan& plan, const wire::LaneStart& start, int64_t lane) {
  const auto supply = LaneSupply::Create(plan, start, lane, 0, SystemClock());
  for (int asked = 0; supply.ok() && asked < 4; ++asked) (*supply)->Ask({});
}

std::vector<Mark> SomeMarks(FuzzedDataProvider& input, const TakenRecords& taken) {
  std::vector<uint64_t> words(input.ConsumeIntegralInRange(0, 32));
  for (uint64_t& word : words)
    word = input.ConsumeBool() ? input.ConsumeIntegral<uint64_t>()
                               : input.ConsumeIntegralInRange(0, 2);
  return UnpackMarks(words, taken).value_or(std::vector<Mark>());
}

}  // namespace

void DecodeLanes(FuzzedDataProvider& input) {
  const UnitPlan plan = SomePlan(input);
  MessageMaker maker(input, {""});
  if (input.ConsumeBool()) {
    UnsealState(input.ConsumeRandomLengthString(20)).IgnoreError();
    StartALane(plan, maker.Make<wire::LaneStart>(), 0);
    return;
  }
  wire::TakenRecords message = TakenRecords(plan).Encode();
  if (input.ConsumeBool()) maker.Fill(message);
  const std::optional<TakenRecords> taken = TakenRecords::Decode(plan, message);
  if (!taken.has_value() || taken->complete()) return;
  Course course(plan, *taken, input.ConsumeBool());
  wire::Leg leg = course.Save();
  if (input.ConsumeBool()) maker.Fill(leg);
  if (!course.Restore(leg)) return;
  if (course.lanes() == 0) course.BeginLeg(input.ConsumeIntegralInRange(1, 3));
  for (const Mark& mark : SomeMarks(input, *taken)) {
    if (course.lanes() == 0) break;
    wire::LaneStart start = course.StartOf(course.turn(), {});
    if (input.ConsumeBool()) maker.Fill(start);
    StartALane(plan, start, course.turn());
    course.Apply(mark);
  }
}

}  // namespace feedline::fuzz
