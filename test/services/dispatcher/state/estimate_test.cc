#include <cmath>

#include "engine/synthetic/synthetic_engine.h"
#include "services/admin/worker_estimate.h"
#include "services/common/end_forecast.h"
#include "services/dispatcher/state_fixture.h"
#include "services/worker/production/pipeline_monitor.h"

namespace feedline {
namespace {

TEST(WorkerEstimateTest, DividesDemandByTheMeanWorker) {
  EXPECT_EQ(WorkersNeeded({1e6, 1e6}, {2.5e6}), 5);
  EXPECT_EQ(WorkersNeeded({1e9}, {1}), 1);
  EXPECT_EQ(WorkersNeeded({1e6}, {0, -1, NAN, INFINITY}), 0);
  EXPECT_EQ(WorkersNeeded({1e6, 1e6, 1e6, 10}, {1e6}), 4);
  EXPECT_EQ(CapEstimate(100, 3), 12);
  EXPECT_EQ(CapEstimate(5000, 1000), 1500);
}

TEST_F(DispatcherStateTest, EstimateCoversOrdinaryJobsAndDropsLostWorkers) {
  Reset({.client_timeout = absl::Hours(1)});
  Beat("a");
  const Joined client = Join("");
  wire::WorkerHeartbeatRequest worker;
  worker.set_worker_address("a");
  worker.add_active_tasks()->set_task_id(client.new_tasks[0].task_id());
  worker.mutable_active_tasks(0)->set_processing_time_nsec(3e6);
  Must(state_->WorkerHeartbeat(worker, now_));
  wire::ClientHeartbeatRequest trainer;
  trainer.set_iteration_client_id(client.client_id);
  trainer.set_target_processing_time_nsec(1.1e6);
  Must(state_->ClientHeartbeat(trainer, now_));

  Pass(absl::Minutes(10));
  EXPECT_EQ(state_->estimated_workers(), 3);
  worker.set_intent(wire::WorkerHeartbeatRequest::LEAVE);
  Must(state_->WorkerHeartbeat(worker, now_));
  Pass(absl::Nanoseconds(1));
  EXPECT_EQ(state_->estimated_workers(), 0);
}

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

TEST_F(DispatcherStateTest, HeartbeatIsHeldOnlyNearTheEndAndWithoutNews) {
  Beat("a");
  const Joined client = Join("");
  const auto held = [&](absl::Duration later) {
    return state_->HoldHeartbeat(client.client_id, now_ + later).has_value();
  };
  state_->ExpectEnd(client.epoch_id, now_ + absl::Seconds(1));
  EXPECT_FALSE(held(absl::ZeroDuration()));
  Must(Poll(client));
  EXPECT_TRUE(held(absl::ZeroDuration()));
  EXPECT_FALSE(held(absl::Seconds(-1)));
  EXPECT_FALSE(held(absl::Seconds(3)));
  Beat("b");
  EXPECT_THAT(state_->TakeEffects().epochs_with_news, testing::ElementsAre(client.epoch_id));
  EXPECT_FALSE(held(absl::ZeroDuration()));
}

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

TEST_F(DispatcherStateTest, PreviousEpochPredictsTheEndOfTheNext) {
  Beat("a");
  const Joined first = Join("");
  Must(Poll(first));
  now_ += absl::Seconds(60);
  Complete({first.new_tasks[0].task_id()});
  const Joined second = Join("");
  Must(Poll(second));
  EXPECT_FALSE(state_->HoldHeartbeat(second.client_id, now_ + absl::Seconds(50)).has_value());
  EXPECT_TRUE(state_->HoldHeartbeat(second.client_id, now_ + absl::Seconds(59)).has_value());
}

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
