// A controller follows the estimate, in simulated time. test/deploy does so with real pipelines.

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "services/dispatcher/state_fixture.h"

namespace feedline {
namespace {

// The true need, the workers at the start, and the trainer's seconds of work in an epoch.
using Scaling = std::tuple<double, int, int>;

class ScalingLoopTest : public DispatcherStateTest, public testing::WithParamInterface<Scaling> {
 protected:
  static constexpr int kTicksPerSecond = 10;
  static constexpr double kStepNs = 44e6;

  // Lets that many seconds pass, and returns the status at the end of each.
  std::vector<wire::ClusterStatus> Train(int seconds) {
    std::vector<wire::ClusterStatus> seen;
    while (std::ssize(seen) < seconds) {
      state_->Tick(now_ += absl::Seconds(1) / kTicksPerSecond);
      ++tick_;
      StepTrainer();
      // They beat every 5 s, since nobody is watching.
      for (int i = 0; i < workers_; ++i) {
        if ((tick_ + 7 * i) % (5 * kTicksPerSecond) == 0) Beat(HeartbeatOf(i));
      }
      if (tick_ % kTicksPerSecond != 0) continue;
      Pass(absl::ZeroDuration());
      state_->TakeEffects();
      seen.push_back(Digest(state_->TakeSurvey(/*watched=*/false, now_)));
    }
    return seen;
  }

  void ScaleTo(int64_t count) {
    for (; workers_ < count; ++workers_) {
      uids_[workers_] = ++last_uid_;
      Beat(HeartbeatOf(workers_));
    }
    while (workers_ > count) {
      wire::WorkerHeartbeatRequest last = HeartbeatOf(--workers_);
      last.set_intent(wire::WorkerHeartbeatRequest::LEAVE);
      Beat(last);
    }
  }

  const double need_ = std::get<0>(GetParam());
  int workers_ = 0;
  // If not, it fetches the whole epoch as fast as the workers make it, as TensorFlow's may.
  bool tells_pace_ = true;

 private:
  // It takes its last step 0.2 s or more after the workers have finished.
  void StepTrainer() {
    const int work = std::get<2>(GetParam()) * kTicksPerSecond;
    if (age_ == 0) {
      reader_ = Join("");
      fetched_at_ = tells_pace_ ? work : static_cast<int>(std::ceil(work * need_ / workers_));
    }
    if (age_ < fetched_at_ && age_ % (kTicksPerSecond / 2) == 0) {
      wire::ClientHeartbeatRequest request;
      request.set_iteration_client_id(reader_.client_id);
      if (age_ > 0 && tells_pace_) request.set_target_processing_time_nsec(Roughly(kStepNs));
      state_->HearPace(request, now_);
      Must(state_->ClientHeartbeat(request, now_));
    }
    if (age_ == fetched_at_) {
      for (int i = 0; i < workers_; ++i) Complete(TasksOf(i));
      Release(reader_);
    }
    if (++age_ == std::max(work, fetched_at_) + 2) age_ = 0;
  }

  std::vector<int64_t> TasksOf(int index) const {
    const Worker* worker = FindOrNull(state_->workers().all(), absl::StrCat("worker", index));
    if (worker == nullptr) return {};
    return {worker->unfinished_tasks.begin(), worker->unfinished_tasks.end()};
  }

  wire::WorkerHeartbeatRequest HeartbeatOf(int index) {
    const std::vector<int64_t> tasks = TasksOf(index);
    wire::WorkerHeartbeatRequest request = FeedlineWorker(absl::StrCat("worker", index), tasks);
    request.set_worker_uid(uids_[index]);
    wire::WorkerReport report;
    report.mutable_load();
    for (const int64_t id : tasks) {
      auto& active = *request.add_active_tasks();
      active.set_task_id(id);
      // A task has no pace until its second element.
      if (age_ < 5) continue;
      active.set_processing_time_nsec(Roughly(need_ * kStepNs));
      const double busy = tells_pace_ ? std::min(need_ / workers_, 1.0) : 1;
      wire::TaskLoad& load = *report.add_tasks();
      load.set_task_id(id);
      load.set_elements_per_second(busy * 1e9 / (need_ * kStepNs));
      load.mutable_time()->set_producing(busy);
      load.mutable_time()->set_waiting_for_trainer(1 - busy);
    }
    request.set_report(report.SerializeAsString());
    return request;
  }

  double Roughly(double value) {
    return value * std::uniform_real_distribution(0.99, 1.01)(random_);
  }

  std::mt19937 random_{std::get<1>(GetParam()) + 0U};
  std::map<int, int64_t> uids_;
  int64_t last_uid_ = 0;
  Joined reader_;
  int tick_ = 0;
  // In ticks, from the epoch's start.
  int age_ = 0;
  int fetched_at_ = 0;
};

TEST_P(ScalingLoopTest, SettlesWithinOneWorkerAndThenNothingChanges) {
  ScaleTo(std::get<1>(GetParam()));
  for (int round = 0; round < 4; ++round) {
    const wire::ClusterStatus status = Train(15).back();
    ASSERT_GT(status.totals().workers_needed(), 0) << status.DebugString();
    if (workers_ < need_ - 1) {
      EXPECT_EQ(status.headline(), "The job is waiting for data");
    }
    ScaleTo(status.totals().workers_needed());
  }
  EXPECT_LE(std::abs(workers_ - need_), 1) << workers_;
  Train(10);
  for (const wire::ClusterStatus& status : Train(30)) {
    ASSERT_EQ(status.totals().workers_needed(), workers_) << status.DebugString();
    ASSERT_EQ(status.headline(), "Training is not waiting for data") << status.DebugString();
  }
}

using UntoldPaceTest = ScalingLoopTest;

TEST_P(UntoldPaceTest, SettlesByHowLongTheWorkersRestBetweenEpochs) {
  tells_pace_ = false;
  ScaleTo(std::get<1>(GetParam()));
  for (int round = 0; round < 8; ++round) {
    const wire::ClusterStatus status = Train(25).back();
    ASSERT_GT(status.totals().workers_needed(), 0) << status.DebugString();
    if (workers_ < need_ - 1) {
      EXPECT_THAT(status.jobs(0).verdict().summary(), testing::EndsWith("workers or more"));
    }
    ScaleTo(status.totals().workers_needed());
  }
  EXPECT_LE(std::abs(workers_ - std::ceil(need_)), 1) << workers_;
  for (const wire::ClusterStatus& status : Train(30)) {
    ASSERT_EQ(status.totals().workers_needed(), workers_) << status.DebugString();
    ASSERT_EQ(status.headline(), "Training is not waiting for data") << status.DebugString();
  }
}

INSTANTIATE_TEST_SUITE_P(FromBelowAndAbove, UntoldPaceTest,
                         testing::Values(Scaling(5.45, 2, 2), Scaling(5.45, 12, 2)));
INSTANTIATE_TEST_SUITE_P(FromBelowAndAbove, ScalingLoopTest,
                         testing::Combine(testing::Values(0.7, 5.45, 6.0), testing::Values(1, 12),
                                          testing::Values(2, 1000)));

}  // namespace
}  // namespace feedline
