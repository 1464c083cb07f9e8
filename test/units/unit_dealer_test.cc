#include "units/unit_dealer.h"

#include <vector>

#include "support/testing.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

using testing::ElementsAre;

// The sizes of the first lap's units, up to `most` of them, if every task wants `positions`.
std::vector<int64_t> DealtSizes(const UnitPlan& plan, int64_t sharers, int64_t positions,
                                size_t most = 1000) {
  const wire::UnitPlan message = ToWire(plan);
  stored::UnitCursor cursor;
  UnitDealer dealer(message, cursor);
  wire::UnitReport::Wish wish;
  wish.set_input(-1);
  wish.set_positions(positions);
  std::vector<int64_t> sizes;
  for (int64_t next = 0; sizes.size() < most; next += sizes.back()) {
    const std::optional<Unit> unit = dealer.Deal(wish, sharers);
    if (!unit.has_value()) break;
    EXPECT_EQ(unit->begin, next);
    sizes.push_back(unit->end - unit->begin);
  }
  return sizes;
}

TEST(UnitDealerTest, FewFilesAreSpreadOverAllWorkersEvenIfTheyThenMixLess) {
  const UnitPlan plan{.inputs = {{.size = 10, .least_positions = 16}}};
  EXPECT_THAT(DealtSizes(plan, 1, 1), ElementsAre(10));
  EXPECT_THAT(DealtSizes(plan, 4, 16), ElementsAre(3, 3, 3, 1));
  EXPECT_EQ(DealtSizes(plan, 64, 16), std::vector<int64_t>(10, 1));
}

TEST(UnitDealerTest, ManyFilesComeInUnitsThatMixWellAndGiveEachWorkerAsMany) {
  EXPECT_EQ(DealtSizes({.inputs = {{.size = 160, .least_positions = 16}}}, 4, 1),
            std::vector<int64_t>(8, 20));
}

TEST(UnitDealerTest, WithLapsForAllAWorkerMayHaveAWholeLap) {
  UnitPlan plan{.inputs = {{.size = 10, .least_positions = 16}}, .laps = 5};
  EXPECT_THAT(DealtSizes(plan, 4, 1), ElementsAre(10));
  plan.laps = 4;
  EXPECT_THAT(DealtSizes(plan, 4, 1), ElementsAre(3, 3, 3, 1));
}

TEST(UnitDealerTest, NoUnitBeginsWhereASourceOfUnknownSizeHadEndedInTheLastLap) {
  const wire::UnitPlan plan = ToWire(UnitPlan{.inputs = {{}}, .laps = 2});
  stored::UnitCursor cursor;
  UnitDealer dealer(plan, cursor);
  wire::UnitReport::Wish wish;
  wish.set_positions(4);
  dealer.OnFinished(dealer.Deal(wish, 1).value_or(Unit()), ToWire(UnitSummary{.source_size = 6}));
  ASSERT_TRUE(dealer.Deal(wish, 1).has_value());
  dealer.BeginNextLap();
  EXPECT_EQ(dealer.Deal(wish, 1).value_or(Unit()).end, 4);
  EXPECT_EQ(dealer.Deal(wish, 1).value_or(Unit()).end, 4 + kRestOfASource);
  EXPECT_TRUE(dealer.done());
}

TEST(UnitDealerTest, AllButTheLastUnitFillWholeSteps) {
  EXPECT_THAT(DealtSizes({.inputs = {{.size = 43, .step = 8}}}, 1, 10), ElementsAre(16, 16, 8, 3));
}

TEST(UnitDealerTest, UnitsShrinkTowardsTheEndButNotToCrumbs) {
  const std::vector<int64_t> sizes = DealtSizes({.inputs = {{.size = 100'000}}}, 4, 6400);
  EXPECT_EQ(sizes.front(), 6400);
  EXPECT_TRUE(std::ranges::is_sorted(sizes, std::greater()));
  EXPECT_EQ(sizes[sizes.size() - 2], 200);
  EXPECT_EQ(std::reduce(sizes.begin(), sizes.end()), 100'000);
}

TEST(UnitDealerTest, WishesAreKeptWithinBoundsAndAFixedSizeOverridesThem) {
  const UnitPlan unknown{.inputs = {{.size = kUnknownSize}}};
  EXPECT_THAT(DealtSizes(unknown, 4, -5, 2), ElementsAre(1, 1));
  EXPECT_THAT(DealtSizes(unknown, 4, INT64_MAX, 1), ElementsAre(int64_t{1} << 32U));
  EXPECT_THAT(DealtSizes({.inputs = {{.size = 9, .fixed_positions = 4}}}, 1, 100),
              ElementsAre(4, 4, 1));
}

TEST(UnitDealerTest, NoLapsOrNoPositionsGiveNothing) {
  EXPECT_TRUE(DealtSizes({.inputs = {{.size = 5}}, .laps = 0}, 1, 1).empty());
  EXPECT_TRUE(DealtSizes({.inputs = {{.size = 0}}, .laps = kEndlessSize}, 1, 1).empty());
}

}  // namespace
}  // namespace feedline
