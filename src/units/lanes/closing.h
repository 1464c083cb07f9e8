#pragma once

#include <cstdint>
#include <vector>

#include "units/plan.h"
#include "units/supply.h"

namespace feedline {

// A unit that has been read through, and of which some records are in no element yet.
struct Leftover {
  // With its `checksum`.
  Unit unit;
  int64_t records = 0;
};

// One lane of a closing leg.
struct ClosingLane {
  // Each skips all but this lane's records.
  std::vector<Unit> pieces;
  // As in LaneRules.
  std::vector<int64_t> breaks;
};

// Makes batches of the leftovers, in their order, and gives each of up to `lanes` lanes a run of
// them. The last records are spread so that the batches come to a multiple of `ranks`, if there are
// enough. If whole steps are taken away, a plan for the rest has the same batches as this one.
std::vector<ClosingLane> PlanClosing(const std::vector<Leftover>& leftovers, const UnitPlan& plan,
                                     int64_t ranks, int64_t lanes);

}  // namespace feedline
