#include "loadtest/measuring/meter.h"

#include "loadtest/simulated_service.h"
#include "support/testing.h"

namespace feedline {
namespace {

TEST(MeterTest, SteadyWorkerIsMeasuredAtItsTrueRateAndLatency) {
  for (const size_t readers : {1, 16}) {
    const Measurement measured = SimulatedService{.readers = readers}.Run().measured;
    EXPECT_EQ(measured.elements, 600);
    EXPECT_EQ(measured.bytes, 60'000);
    EXPECT_EQ(measured.rate(), 100);
    EXPECT_NEAR(MsAt(measured.latency, 0.5) / static_cast<double>(readers), 10.05, 0.05);
    EXPECT_EQ(MsAt(measured.latency, 1), MsAt(measured.latency, 0.5));
    EXPECT_NEAR(measured.fairness(), 1, 0.001);
    EXPECT_THAT(measured.series.slices,
                AllOf(testing::SizeIs(24), Each(testing::Field(&Slice::elements, 25))));
  }
}

TEST(MeterTest, OnlyEventsInsideTheWindowCountHoweverLateItIsRead) {
  Meter meter({0, 1}, 2, 0);
  meter.Start(AtMs(0));
  meter.Measure(AtMs(0), {AtMs(1000), AtMs(2000)});
  for (const int64_t ms : {999, 1000, 1999, 2000}) {
    meter.OnTaken(0, 1, 1, AtMs(ms));
    meter.OnError(absl::UnavailableError(absl::StrCat("at ", ms)), true, AtMs(ms));
    meter.OnEpochEnded(ms, AtMs(ms));
    meter.OnEpochEnded(ms, AtMs(ms));
  }
  const Measurement measured = meter.Finish(AtMs(9000));
  EXPECT_EQ(measured.length, absl::Seconds(1));
  EXPECT_EQ(measured.elements, 2);
  EXPECT_EQ(measured.epochs, 2);
  EXPECT_EQ(measured.retries(), 2);
  EXPECT_EQ(measured.errors.at("UNAVAILABLE").first_message, "at 1000");
  EXPECT_EQ(measured.fairness(), 0.5);
}

TEST(MeterTest, UnansweredRequestEntersAtItsAge) {
  const Measurement measured =
      SimulatedService{.frozen_from_ms = 3000, .frozen_ms = 5000}.Run().measured;
  EXPECT_EQ(measured.unanswered, 1);
  EXPECT_NEAR(MsAt(measured.latency, 1), 4020, 20);
  EXPECT_GT(MsAt(measured.latency, 0.99), 3800);
}

TEST(MeterTest, StallInAClosedLoopStandsForTheRequestsThatItHeldBack) {
  for (const int64_t frame : {1, 128}) {
    const Measurement measured =
        SimulatedService{.elements_in_answer = frame, .frozen_from_ms = 2000, .frozen_ms = 3000}
            .Run()
            .measured;
    EXPECT_NEAR(MsAt(measured.waits, 0.99), 10.05, 0.05);
    EXPECT_GT(MsAt(measured.latency, 0.99), 2850);
    // Each element of a frame waited as long as the frame did.
    EXPECT_NEAR(MsAt(measured.latency, 0.01), 10.05, 0.05);
    EXPECT_NEAR(MsAt(measured.latency, 0.5), 10.05, 0.05);
  }
}

TEST(MeterTest, OpenLoopKeepsItsRateAndCountsFromWhenARequestWasDue) {
  const Measurement calm = SimulatedService{.readers = 4, .rate = 50}.Run().measured;
  EXPECT_EQ(calm.elements, 300);
  EXPECT_NEAR(MsAt(calm.latency, 1), 10.05, 0.05);

  // The backlog of the 3 s drains in another 3, so half of all requests wait 1.5 s or more.
  const Measurement stalled =
      SimulatedService{.rate = 50, .frozen_from_ms = 1000, .frozen_ms = 3000}.Run().measured;
  EXPECT_NEAR(MsAt(stalled.latency, 0.5), 1510, 30);
  EXPECT_NEAR(MsAt(stalled.latency, 1), 3025, 15);
  EXPECT_NEAR(MsAt(stalled.waits, 0.99), 10.05, 0.05);
}

TEST(MeterTest, OverloadLeavesEveryDueRequestInTheLatencies) {
  const Measurement measured =
      SimulatedService{.readers = 3, .rate = 400, .warmup_ms = 0}.Run().measured;
  EXPECT_EQ(measured.elements, 599);
  EXPECT_EQ(measured.unanswered, 2400 - 599);
  EXPECT_EQ(measured.latency.count(), 2400);
  EXPECT_NEAR(MsAt(measured.latency, 1), 4520, 25);
}

TEST(MeterTest, ThreadsShareOneEvenSchedule) {
  Meter meter({1, 3}, 4, 1000);
  meter.Start(AtMs(0));
  EXPECT_EQ(meter.Wanted(0, AtMs(500)), 1);
  for (const size_t reader : {0, 1}) meter.OnTaken(reader, 1, 0, AtMs(600));
  EXPECT_EQ(meter.Wanted(0, AtMs(900)), 0);

  meter.Measure(AtMs(1000), {});
  std::vector<size_t> woken;
  const auto wake = [&woken](size_t reader) { woken.push_back(reader); };
  EXPECT_EQ(meter.WakeDue(AtMs(1000), wake), AtMs(1001));
  EXPECT_EQ(meter.WakeDue(AtMs(1005), wake), AtMs(1007));
  EXPECT_THAT(woken, testing::ElementsAre(0, 1, 0));
  EXPECT_EQ(meter.Wanted(0, AtMs(1005)), 2);

  EXPECT_EQ(meter.WakeDue(AtMs(101'000), wake), AtMs(101'001));
  EXPECT_LE(woken.size(), 3 + 6);
  EXPECT_EQ(meter.Wanted(1, AtMs(101'000)), 25'000);
}

TEST(MeterTest, WindowEndsWithTheLastReader) {
  Meter meter({0, 1}, 2, 0);
  meter.Measure(AtMs(0), {.begin = AtMs(0)});
  meter.Start(AtMs(0));
  meter.OnReaderEnded(0, absl::OkStatus(), AtMs(100));
  meter.OnReaderEnded(1, absl::OkStatus(), AtMs(300));
  const Measurement measured = meter.Finish(AtMs(900));
  EXPECT_EQ(measured.length, absl::Milliseconds(300));
  EXPECT_EQ(measured.unanswered, 0);
}

TEST(ScheduleTest, CountAndTimesAgreeAtEveryBoundary) {
  const Schedule schedule(AtMs(7), 333.3, 7);
  for (int64_t request = 0; request < 100'000; request += 37) {
    const absl::Time due = schedule.DueAt(5, request);
    ASSERT_EQ(schedule.DueBy(5, due), request + 1);
    ASSERT_EQ(schedule.DueBy(5, due - absl::Nanoseconds(1)), request);
  }
}

}  // namespace
}  // namespace feedline
