#include "units/lanes/closing.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "support/testing.h"
#include "units/lanes/placement.h"

namespace feedline {
namespace {

// The sizes of the batches that the lanes would make, one lane after another.
std::vector<int64_t> ClosingSizes(int64_t records, int64_t ranks, int64_t lanes,
                                  const UnitPlan& plan = {.batch_size = 4}) {
  // Two units, of which the first has had three records taken.
  std::vector<Leftover> leftovers = {{{.end = 1}, 3 + records / 2},
                                     {{.begin = 1, .end = 2}, records - records / 2}};
  leftovers[0].unit.skip.Insert(0, 3);
  std::vector<int64_t> sizes;
  for (const ClosingLane& lane : PlanClosing(leftovers, plan, ranks, lanes)) {
    int64_t own = 0;
    for (const Unit& piece : lane.pieces) own += leftovers[piece.begin].records - piece.skip.size();
    for (int64_t made = 0; made < own; made += sizes.back()) {
      const auto next_break = std::ranges::upper_bound(lane.breaks, made);
      const int64_t end = next_break == lane.breaks.end() ? own : *next_break;
      sizes.push_back(std::min(plan.batch_size, end - made));
    }
  }
  return sizes;
}

TEST(ClosingTest, TheLastRecordsAreSpreadOverOneStepOrTwo) {
  EXPECT_THAT(ClosingSizes(19, 3, 2), testing::ElementsAre(4, 4, 4, 3, 2, 2));
  EXPECT_THAT(ClosingSizes(13, 3, 2), testing::ElementsAre(3, 2, 2, 2, 2, 2));
  EXPECT_THAT(ClosingSizes(2, 3, 2), testing::ElementsAre(1, 1));
  EXPECT_THAT(ClosingSizes(9, 1, 2), testing::ElementsAre(4, 4, 1));
  EXPECT_THAT(ClosingSizes(9, 3, 2, {.batch_size = 4, .drops_remainder = true}),
              testing::ElementsAre(4, 4));
}

TEST(ClosingTest, EveryRankGetsABatchAndTheLanesMakeNoDifference) {
  for (int64_t ranks = 1; ranks <= 6; ++ranks) {
    for (int64_t records = ranks; records < 60; ++records) {
      const std::vector<int64_t> sizes = ClosingSizes(records, ranks, 1);
      ASSERT_EQ(std::ssize(sizes) % ranks, 0) << records << " for " << ranks;
      ASSERT_EQ(std::reduce(sizes.begin(), sizes.end()), records);
      ASSERT_EQ(ClosingSizes(records, ranks, 5), sizes);
    }
  }
}

TEST(PlacementTest, LoadsAreEvenAndMostLanesOutlastAnotherTasksDeath) {
  std::vector<int64_t> lanes(96);
  std::iota(lanes.begin(), lanes.end(), 0);
  std::vector<int64_t> tasks = {11, 12, 13, 14, 15, 16, 17, 18};
  const std::vector<int64_t> before = PlaceLanes(lanes, tasks);
  tasks.pop_back();
  const std::vector<int64_t> after = PlaceLanes(lanes, tasks);
  for (const int64_t task : tasks)
    EXPECT_THAT(std::ranges::count(after, task), testing::AnyOf(13, 14));
  const auto stays = [&](int64_t lane) { return before[lane] == after[lane]; };
  EXPECT_GT(std::ranges::count_if(lanes, stays), 64);
}

}  // namespace
}  // namespace feedline
