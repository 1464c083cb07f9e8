#include <iostream>
#include <string>

#include "simulation/lanes/lane_history.h"
#include "simulation/seeds.h"

namespace feedline::simulation {
namespace {

std::string LaneTraceOf(uint64_t seed) {
  LaneHistory history(seed, /*verbose=*/true);
  history.Run();
  return history.Trace();
}

TEST(LaneSimulationTest, RanksTakeEqualStepsOfTheLocalRecordsInAnOrderThatNoFaultChanges) {
  int seeds = 0;
  int resumed = 0;
  int compared = 0;
  int struck_out = 0;
  for (const uint64_t seed : Seeds()) {
    LaneHistory history(seed);
    const std::string violation = history.Run();
    ASSERT_EQ(violation, "") << "seed " << seed << "\n" << LaneTraceOf(seed);
    ++seeds;
    resumed += int{history.has_resumed()};
    compared += int{history.was_compared()};
    struck_out += int{history.struck_out()};
  }
  std::cout << seeds << " epochs: " << resumed << " were resumed, " << compared
            << " were compared with an undisturbed run, and " << struck_out
            << " were given up after three deaths at one element.\n";
  // Such an epoch is not checked, so there must be few.
  EXPECT_LE(struck_out, 1 + seeds / 100);
}

TEST(LaneSimulationTest, ASeedRepeatsItsHistory) {
  for (uint64_t seed = 1; seed <= 8; ++seed)
    EXPECT_EQ(LaneTraceOf(seed), LaneTraceOf(seed)) << "seed " << seed;
}

}  // namespace
}  // namespace feedline::simulation
