#include "loadtest/measuring/series.h"
#include "loadtest/simulated_service.h"
#include "support/testing.h"

namespace feedline {
namespace {

TEST(LatencyHistogramTest, QuantilesAreNeverShortAndWithinOnePercent) {
  LatencyHistogram odd;
  LatencyHistogram all;
  EXPECT_EQ(all.Quantile(0.5), absl::ZeroDuration());
  for (int i = 1; i <= 1000; ++i) (i % 2 == 1 ? odd : all).Add(absl::Milliseconds(i));
  all.Merge(odd);
  for (const double quantile : {0.5, 0.99, 1.0})
    EXPECT_NEAR(MsAt(all, quantile), 1005 * quantile, 5 * quantile);
  EXPECT_NEAR(absl::ToDoubleMilliseconds(all.Mean()), 503, 2.5);
}

TEST(LatencyHistogramTest, RampIsItsStepsOneByOne) {
  LatencyHistogram ramp;
  LatencyHistogram single;
  ramp.AddRamp(absl::Seconds(3), absl::Microseconds(700), 5000, 2);
  for (int i = 0; i < 5000; ++i) single.Add(absl::Seconds(3) - i * absl::Microseconds(700), 2);
  EXPECT_EQ(ramp.Encode(), single.Encode());
}

TEST(LatencyHistogramTest, TakesADayOfBacklogAtAHundredMillionASecond) {
  LatencyHistogram backlog;
  backlog.AddRamp(absl::Hours(24), absl::Nanoseconds(10), 8'640'000'000'000);
  EXPECT_EQ(backlog.count(), 8'640'000'000'000);
  EXPECT_NEAR(absl::ToDoubleHours(backlog.Mean()), 12, 0.12);
}

TEST(LatencyHistogramTest, DecodesWhatItEncodesAndRefusesTheRest) {
  LatencyHistogram original;
  original.AddRamp(absl::Seconds(1), absl::Milliseconds(1), 1000);
  const std::string text = original.Encode();
  EXPECT_THAT(text, testing::StartsWith("HISTF"));
  EXPECT_EQ(Must(LatencyHistogram::Decode(text)).Encode(), text);
  for (const std::string& damaged : {text.substr(0, 40), text.substr(1), std::string("AAAA")})
    EXPECT_TRUE(Fails(LatencyHistogram::Decode(damaged), Code::kInvalidArgument));
}

std::vector<int64_t> ElementsOf(const Series& series) {
  std::vector<int64_t> elements(series.slices.size());
  std::ranges::transform(series.slices, elements.begin(), &Slice::elements);
  return elements;
}

TEST(SeriesTest, LongRunHasLongerSlicesAndLosesNothing) {
  Series series;
  for (int second = 0; second < 3840; ++second) ++series.At(absl::Seconds(second)).elements;
  EXPECT_EQ(series.interval, absl::Seconds(32));
  EXPECT_EQ(ElementsOf(series), std::vector<int64_t>(Series::kMostSlices, 32));
}

TEST(SeriesTest, SlicesThatLieAcrossOthersAreShared) {
  Series late{.slices = {{.elements = 100}, {.elements = 100}}};
  Series all{.slices = {{.elements = 1}}};
  all.Merge(late, absl::Milliseconds(50), absl::Milliseconds(500));
  EXPECT_THAT(ElementsOf(all), testing::ElementsAre(81, 100, 20));

  late.interval = absl::Milliseconds(500);
  all.Merge(late, absl::ZeroDuration(), absl::Seconds(1));
  EXPECT_THAT(ElementsOf(all), testing::ElementsAre(281, 120));
}

}  // namespace
}  // namespace feedline
