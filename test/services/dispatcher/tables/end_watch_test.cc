#include "services/dispatcher/tables/end_watch.h"

#include "support/testing.h"

namespace feedline {
namespace {

TEST(EndWatchTest, GivesUpOnForecastsThatKeepFailingUntilATaskEnds) {
  EndWatch watch;
  absl::Time now;
  int holds = 0;
  for (int i = 0; i < 20; ++i, now += absl::Seconds(3)) {
    watch.ExpectFromProgress(now);
    holds += watch.TryHold(now) ? 1 : 0;
  }
  EXPECT_EQ(holds, 3);
  watch.OnTaskEnded(now);
  EXPECT_TRUE(watch.TryHold(now));
}

}  // namespace
}  // namespace feedline
