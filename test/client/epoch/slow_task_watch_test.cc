#include "client/epoch/slow_task_watch.h"

#include "support/testing.h"

namespace feedline {
namespace {

absl::Duration TimeUntilComplaint(SlowTaskWatch& watch, absl::Duration start_time = {}) {
  absl::Duration time = SlowTaskWatch::kTick;
  while (!watch.OnTick(7, start_time)) time += SlowTaskWatch::kTick;
  return time;
}

TEST(SlowTaskWatchTest, PatienceDoublesWithEachComplaintAndComesBackAfterAQuietTime) {
  SlowTaskWatch watch;
  EXPECT_EQ(TimeUntilComplaint(watch), absl::Seconds(3));
  EXPECT_EQ(TimeUntilComplaint(watch), absl::Seconds(6));
  for (int64_t tick = 0; tick <= SlowTaskWatch::kMemory / SlowTaskWatch::kTick; ++tick)
    ASSERT_FALSE(watch.OnTick(0, {}));
  EXPECT_EQ(TimeUntilComplaint(watch), absl::Seconds(3));
}

TEST(SlowTaskWatchTest, ALaneThatIsSlowToStartIsWorthALongerWait) {
  SlowTaskWatch watch;
  EXPECT_EQ(TimeUntilComplaint(watch, absl::Seconds(10)), absl::Seconds(23));
}

TEST(SlowTaskWatchTest, WorkersThatAreLastInTurnAreNotBlamed) {
  SlowTaskWatch watch;
  for (int tick = 0; tick < 10'000; ++tick) ASSERT_FALSE(watch.OnTick(1 + tick / 8 % 3, {}));
}

}  // namespace
}  // namespace feedline
