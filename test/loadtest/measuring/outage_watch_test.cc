#include "loadtest/measuring/outage_watch.h"

#include "loadtest/simulated_service.h"
#include "support/testing.h"

namespace feedline {
namespace {

auto IsOutage(const std::string& worker, int64_t at_ms, int64_t length_ms) {
  return testing::FieldsAre(worker, absl::Milliseconds(at_ms), absl::Milliseconds(length_ms));
}

std::vector<Outage> OutagesOfFreeze(int64_t from_ms, int64_t length_ms) {
  return SimulatedService{.warmup_ms = 4000, .frozen_from_ms = from_ms, .frozen_ms = length_ms}
      .Run()
      .outages;
}

TEST(OutageWatchTest, LongSilenceCountsWhereItTouchesTheWindow) {
  EXPECT_THAT(OutagesOfFreeze(5000, 3000), testing::ElementsAre(IsOutage("", 1000, 3050)));
  EXPECT_THAT(OutagesOfFreeze(2000, 3000), testing::ElementsAre(IsOutage("", 0, 1050)));
  EXPECT_THAT(OutagesOfFreeze(9900, 3000), testing::ElementsAre(IsOutage("", 5900, 100)));
  EXPECT_THAT(OutagesOfFreeze(5000, 1900), testing::IsEmpty());
  EXPECT_THAT(OutagesOfFreeze(500, 3000), testing::IsEmpty());
}

TEST(OutageWatchTest, NeitherOverloadNorIdlenessIsAnOutage) {
  EXPECT_THAT((SimulatedService{.readers = 500}.Run().outages), testing::IsEmpty());
  EXPECT_THAT((SimulatedService{.rate = 0.2}.Run().outages), testing::IsEmpty());
}

TEST(OutageWatchTest, OneSilentWorkerIsNamedButNotOneThatIsStarting) {
  OutageWatch watch(absl::Seconds(2), {AtMs(0), AtMs(9000)});
  for (int64_t ms = 500; ms <= 4000; ms += 500) {
    const Liveness busy{AtMs(ms), AtMs(ms)};
    watch.Look(AtMs(ms), {.service = busy,
                          .workers = {{"busy", busy},
                                      {"frozen", {AtMs(500), AtMs(400)}},
                                      {"starting", {.asked_since = AtMs(0)}},
                                      {"unread", {.last_answer = AtMs(0)}}}});
  }
  EXPECT_THAT(watch.outages(), testing::ElementsAre(IsOutage("frozen", 500, 3500)));
}

TEST(OutageWatchTest, TesterThatStoodStillDoesNotBlameTheService) {
  OutageWatch watch(absl::Seconds(2), {AtMs(0), AtMs(9000)});
  const Pulse pulse{.service = {AtMs(100), AtMs(100)}};
  watch.Look(AtMs(100), pulse);
  watch.Look(AtMs(5100), pulse);
  EXPECT_THAT(watch.outages(), testing::IsEmpty());
  EXPECT_TRUE(watch.undecided());
  EXPECT_EQ(watch.longest_standstill(), absl::Seconds(5));
}

}  // namespace
}  // namespace feedline
