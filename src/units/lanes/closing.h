#pragma once

#include <cstdint>
#include <vector>

#include "units/plan.h"
#include "units/supply.h"

namespace feedline {

// A unit that has been read to its end, but has some records that are not in any element yet.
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

// Plans the leg that closes an epoch. It makes batches of the leftover records, in their order, and
// gives a run of those batches to each of up to `lanes` lanes. If there are enough records, it
// spreads the last ones so that the number of batches is a multiple of `ranks`. If some whole steps
// are removed, a plan for the remaining records has the same batches as this one.
std::vector<ClosingLane> PlanClosing(const std::vector<Leftover>& leftovers, const UnitPlan& plan,
                                     int64_t ranks, int64_t lanes);

}  // namespace feedline
