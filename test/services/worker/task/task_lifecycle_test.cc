#include "services/worker/task/task_lifecycle.h"

#include <array>
#include <functional>

#include "support/testing.h"

namespace feedline {
namespace {

using Effect = TaskLifecycle::Effect;
using Stage = TaskLifecycle::Stage;

constexpr TaskLifecycle::Backlog kEmptyBacklog{.empty = true};
constexpr TaskLifecycle::Backlog kEndWasRead{.empty = true, .end_was_read = true};
constexpr absl::Time kStart;

TaskLifecycle Drained(PipelineEnd end, TaskLifecycle::Rules rules = {}) {
  TaskLifecycle task(rules);
  task.OnRead();
  task.OnDrain();
  task.OnPipelineEnded(end);
  return task;
}

TEST(TaskLifecycleTest, TheEndIsReportedOnceAllIsDelivered) {
  TaskLifecycle task({});
  task.OnRead();
  EXPECT_EQ(task.OnPipelineEnded(PipelineEnd::kWhole), Effect::kNone);
  EXPECT_EQ(task.OnAllDelivered(), Effect::kReportEnd);
  EXPECT_EQ(task.OnStop(), Effect::kNone);
  EXPECT_EQ(task.stage(), Stage::kCompleted);
}

TEST(TaskLifecycleTest, ADrainAbandonsAnUnreadTaskUnlessItsEpochNeedsItsEnd) {
  EXPECT_EQ(TaskLifecycle({}).OnDrain(), Effect::kAbandon);
  TaskLifecycle needed({.must_end = true});
  EXPECT_EQ(needed.OnDrain(), Effect::kStartPipeline);
  needed.OnPipelineEnded(PipelineEnd::kFlushed);
  EXPECT_EQ(needed.OnAllDelivered(), Effect::kReportEnd);
}

TEST(TaskLifecycleTest, ADrainWaitsAMomentForAReaderToAskForTheEnd) {
  TaskLifecycle task = Drained(PipelineEnd::kFlushed);
  EXPECT_EQ(task.OnDrainPoll({}, kStart - absl::Hours(1)), Effect::kNone);
  EXPECT_EQ(task.OnDrainPoll(kEmptyBacklog, kStart), Effect::kNone);
  const absl::Time due = kStart + TaskLifecycle::kLastReadPatience;
  EXPECT_EQ(task.OnDrainPoll(kEmptyBacklog, due - absl::Nanoseconds(1)), Effect::kNone);
  EXPECT_EQ(task.OnDrainPoll(kEmptyBacklog, due), Effect::kReportEnd);
}

TEST(TaskLifecycleTest, AFeedWithElementsOfItsOwnIsServedUntilItReadsTheEnd) {
  TaskLifecycle task = Drained(PipelineEnd::kWhole, {.first_come = false});
  task.OnDrainPoll(kEmptyBacklog, kStart);
  EXPECT_EQ(task.OnDrainPoll(kEmptyBacklog, kStart + absl::Hours(1)), Effect::kNone);
  EXPECT_EQ(task.OnDrainPoll(kEndWasRead, kStart + absl::Hours(1)), Effect::kAbandon);
}

TEST(TaskLifecycleTest, ATaskThatLostElementsIsAbandoned) {
  EXPECT_EQ(Drained(PipelineEnd::kCutShort).OnDrainPoll(kEndWasRead, kStart), Effect::kAbandon);
  EXPECT_EQ(Drained(PipelineEnd::kStranded).OnDrainPoll(kEndWasRead, kStart), Effect::kAbandon);
  EXPECT_EQ(Drained(PipelineEnd::kWhole)
                .OnDrainPoll({.empty = true, .end_was_read = true, .broken = true}, kStart),
            Effect::kAbandon);
}

TEST(TaskLifecycleTest, OnlyATaskThatWillSoonBeOverSkipsAdmission) {
  TaskLifecycle task({});
  task.OnRead();
  EXPECT_FALSE(task.skips_admission());
  task.OnEpochNearEnd();
  EXPECT_TRUE(task.skips_admission() && !task.draining());
  task.OnDrain();
  task.OnEpochNearEnd();
  EXPECT_TRUE(task.skips_admission() && task.draining());
}

// Tries every order of `depth` more events, including those that no worker would produce.
void ExploreLifecycle(const TaskLifecycle& before, int depth, bool ended_cleanly) {
  for (int event = 0; event < 7 && depth > 0; ++event) {
    TaskLifecycle task = before;
    const std::array<std::function<Effect()>, 7> events = {
        [&] { return task.OnPipelineEnded(PipelineEnd::kWhole); },
        [&] { return task.OnPipelineEnded(PipelineEnd::kCutShort); },
        [&] { return task.OnRead(); },
        [&] { return task.OnDrain(); },
        [&] { return task.OnAllDelivered(); },
        [&] { return task.OnDrainPoll(kEndWasRead, kStart); },
        [&] { return task.OnStop(); }};
    const Effect effect = events.at(event)();
    const bool just_ended = before.stage() < Stage::kCompleted && task.stage() >= Stage::kCompleted;
    ASSERT_GE(task.stage(), before.stage());
    ASSERT_TRUE(before.stage() < Stage::kCompleted || task.stage() == before.stage());
    ASSERT_EQ(effect == Effect::kReportEnd, just_ended && task.stage() == Stage::kCompleted);
    ASSERT_EQ(effect == Effect::kAbandon, just_ended && task.stage() == Stage::kAbandoned);
    ASSERT_TRUE(ended_cleanly || task.stage() != Stage::kCompleted);
    ExploreLifecycle(task, depth - 1, ended_cleanly || event == 0);
  }
}

TEST(TaskLifecycleTest, InAnyOrderATaskReportsOnceAndCompletesOnlyAfterACleanEnd) {
  for (const TaskLifecycle::Rules rules :
       {TaskLifecycle::Rules(), {.first_come = false}, {.must_end = true}})
    ExploreLifecycle(TaskLifecycle(rules), /*depth=*/5, /*ended_cleanly=*/false);
}

}  // namespace
}  // namespace feedline
