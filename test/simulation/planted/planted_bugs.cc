// Shows that the stream simulation can fail: it must catch each bug that CMakeLists.txt plants in
// the real reader and the real worker.

#include <string>
#include <string_view>

#include "simulation/planted/planted_bug.h"
#include "simulation/streams/stream_history.h"

namespace feedline::simulation {
namespace {

// Returns the first seed that breaks a promise with those words, or 0.
uint64_t FirstSeedThatShows(std::string_view bug, std::string_view violation,
                            uint64_t seeds = 400) {
  planted_bug = bug;
  for (uint64_t seed = 1; seed <= seeds; ++seed) {
    const std::string found = StreamHistory(seed).Run();
    if (!found.empty() && absl::StrContains(found, violation)) return seed;
  }
  return 0;
}

TEST(PlantedBugTest, TheCopiesPassWithEveryBugOff) { EXPECT_EQ(FirstSeedThatShows("", "", 50), 0); }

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

}  // namespace
}  // namespace feedline::simulation
