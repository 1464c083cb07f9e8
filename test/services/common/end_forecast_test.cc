#include "services/common/end_forecast.h"

#include "support/testing.h"

namespace feedline {
namespace {

TEST(EndForecastTest, SpeaksOnlyWithinTheHorizon) {
  EndForecast forecast(1000);
  EndForecast endless;
  int forecasts = 0;
  for (int i = 1; i <= 1000; ++i) {
    const absl::Time now = absl::Time() + i * absl::Milliseconds(10);
    EXPECT_FALSE(endless.Count(now).has_value());
    if (const auto remaining = forecast.Count(now)) {
      EXPECT_EQ(now + *remaining, absl::Time() + absl::Seconds(10));
      ++forecasts;
    }
  }
  EXPECT_EQ(forecasts, 7);
}

}  // namespace
}  // namespace feedline
