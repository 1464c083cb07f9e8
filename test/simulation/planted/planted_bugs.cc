// Shows that the simulations of streams, units and lanes can fail: they must catch each bug that
// CMakeLists.txt plants in the real reader, worker and ledger.

#include <string>
#include <string_view>

#include "simulation/lanes/lane_history.h"
#include "simulation/planted/planted_bug.h"
#include "simulation/streams/stream_history.h"
#include "simulation/units/unit_history.h"

namespace feedline::simulation {
namespace {

struct Search {
  // A rare bug's search begins at a seed that once showed it.
  uint64_t first_seed = 1;
  uint64_t seeds = 3000;
};

// Returns the first seed that breaks a promise with those words, or 0.
template <typename History = StreamHistory, typename... Options>
uint64_t FirstSeedThatShows(std::string_view bug, std::string_view violation, Search search = {},
                            const Options&... options) {
  planted_bug = bug;
  for (uint64_t seed = search.first_seed; seed < search.first_seed + search.seeds; ++seed) {
    const std::string found = History(seed, options...).Run();
    if (!found.empty() && absl::StrContains(found, violation)) return seed;
  }
  return 0;
}

TEST(PlantedBugTest, TheCopiesPassWithEveryBugOff) {
  EXPECT_EQ(FirstSeedThatShows("", "", {.seeds = 50}), 0);
  EXPECT_EQ(FirstSeedThatShows<UnitHistory>("", "", {.seeds = 50}), 0);
  EXPECT_EQ(FirstSeedThatShows<LaneHistory>("", "", {.seeds = 20}), 0);
}

TEST(PlantedBugTest, BugsInTheReaderAreCaught) {
  EXPECT_GT(FirstSeedThatShows("ReaderAcknowledgesOnArrival", "was lost"), 0);
  EXPECT_GT(FirstSeedThatShows("ReaderDropsWhatItHoldsOnResuming", "was lost"), 0);
  EXPECT_GT(FirstSeedThatShows("ReaderIgnoresARecall", "stalled"), 0);
}

TEST(PlantedBugTest, BugsInTheWorkersResumingAreCaught) {
  EXPECT_GT(FirstSeedThatShows("WorkerForgetsADisconnectedReader", "was repeated"), 0);
  EXPECT_GT(FirstSeedThatShows("WorkerResumesPastLostFrames", "a reader failed"), 0);
}

TEST(PlantedBugTest, BugsInTheWorkersSharingAreCaught) {
  EXPECT_GT(FirstSeedThatShows("WorkerEndsBeforeAllIsAcknowledged", "was lost"), 0);
  EXPECT_GT(FirstSeedThatShows("WorkerNeverRecalls", "never ended"), 0);
}

TEST(PlantedBugTest, BugsAroundASilentReaderAreCaught) {
  EXPECT_GT(FirstSeedThatShows("WorkerReclaimsAtOnce", "while there were more"), 0);
  EXPECT_GT(FirstSeedThatShows<UnitHistory>("WorkerDealsASilentReadersRecordsByItself", "repeated",
                                            {.first_seed = 1409}),
            0);
  EXPECT_GT(
      FirstSeedThatShows<UnitHistory>("ReaderHidesAForfeit", "was repeated", {.first_seed = 545}),
      0);
}

TEST(PlantedBugTest, BugsInTheDispatcherAreCaught) {
  EXPECT_GT(FirstSeedThatShows<UnitHistory>("LedgerIgnoresClaims", "was repeated"), 0);
  EXPECT_GT(FirstSeedThatShows<UnitHistory>("LedgerLetsEveryTaskFlush", "short batch"), 0);
  EXPECT_GT(FirstSeedThatShows<UnitHistory>("LedgerLetsEveryTaskFlush", "was lost"), 0);
  EXPECT_GT(FirstSeedThatShows<UnitHistory>("", "", {},
                                            UnitHistory::Options{.replies_before_commit = true}),
            0);
}

TEST(PlantedBugTest, BugsInRanksAndTheirStatesAreCaught) {
  EXPECT_GT(FirstSeedThatShows<LaneHistory>("ResumingForgetsWhoseTurnItIs", "order differs"), 0);
  EXPECT_GT(FirstSeedThatShows<LaneHistory>("StateCountsAStepTooMany", ""), 0);
  EXPECT_GT(FirstSeedThatShows<LaneHistory>("RanksNeverShareTheLastTwoSteps", "without need"), 0);
}

}  // namespace
}  // namespace feedline::simulation
