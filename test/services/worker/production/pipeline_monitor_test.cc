#include "services/worker/production/pipeline_monitor.h"

#include "engine/synthetic/synthetic_engine.h"
#include "support/testing.h"

namespace feedline {
namespace {

class PipelineMonitorTest : public testing::Test {
 protected:
  void Make(absl::Duration time) {
    monitor_.OnElement(*pipeline_, now_, now_ + time);
    now_ += time;
  }

  const std::unique_ptr<Pipeline> pipeline_ =
      Must(SyntheticEngine().Build({.graph = SyntheticDataset().ToGraph()}));
  PipelineMonitor monitor_;
  absl::Time now_;
};

TEST_F(PipelineMonitorTest, AveragesAllButTheFirstElement) {
  Make(absl::Seconds(30));
  EXPECT_EQ(monitor_.time_per_element(), absl::ZeroDuration());
  Make(absl::Milliseconds(2));
  Make(absl::Milliseconds(4));
  EXPECT_EQ(monitor_.time_per_element(), absl::Milliseconds(3));
}

TEST_F(PipelineMonitorTest, RetryableErrorBecomesFinalOnlyIfItPersists) {
  const absl::Status outage = absl::UnavailableError("storage is down");
  EXPECT_EQ(monitor_.OnError(outage, now_), outage);
  Make(absl::Hours(1));
  EXPECT_EQ(monitor_.OnError(outage, now_), outage);
  EXPECT_EQ(monitor_.OnError(outage, now_ + absl::Minutes(4)), outage);
  EXPECT_TRUE(Fails(monitor_.OnError(outage, now_ + absl::Minutes(5)), Code::kInternal,
                    "UNAVAILABLE: storage is down"));
}

}  // namespace
}  // namespace feedline
