#include "feedline/event_loop.h"

#include <atomic>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "feedline/loop_group.h"
#include "support/testing.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class EventLoopTest : public testing::Test {
 protected:
  Callback Record(int value) {
    return [this, value] { ran_.push_back(value); };
  }

  void Advance(absl::Duration time) {
    clock_.Advance(time);
    loop_.RunAndWait([] {});
  }

  std::vector<int> ran_;
  FakeClock clock_;
  EventLoop loop_{"test", clock_};
};

TEST_F(EventLoopTest, RunsPostsInOrderOnItsOwnThread) {
  for (int i = 0; i < 3; ++i) loop_.Post(Record(i));
  loop_.RunAndWait([this] { EXPECT_TRUE(loop_.IsCurrent()); });
  EXPECT_FALSE(loop_.IsCurrent());
  EXPECT_THAT(ran_, ElementsAre(0, 1, 2));
}

TEST_F(EventLoopTest, TimerFiresAtItsDeadlineAndNoSooner) {
  loop_.PostAfter(absl::Hours(1), Record(1));
  Advance(absl::Hours(1) - absl::Nanoseconds(1));
  EXPECT_THAT(ran_, IsEmpty());
  Advance(absl::Nanoseconds(1));
  EXPECT_THAT(ran_, ElementsAre(1));
}

TEST_F(EventLoopTest, TimersFireByDeadlineThenByCreation) {
  loop_.PostAfter(absl::Hours(2), Record(3));
  loop_.PostAfter(absl::Hours(1), Record(1));
  loop_.PostAfter(absl::Hours(1), Record(2));
  loop_.PostAfter(absl::InfiniteDuration(), Record(4));
  Advance(absl::Hours(2));
  EXPECT_THAT(ran_, ElementsAre(1, 2, 3));
  Advance(absl::Hours(1000));
  EXPECT_THAT(ran_, ElementsAre(1, 2, 3));
}

TEST_F(EventLoopTest, TimerCanCancelAnotherThatIsAlsoDue) {
  EventLoop::Timer second;
  loop_.PostAfter(absl::Hours(1), [&second] { second = {}; });
  second = loop_.StartTimer(absl::Hours(1), Record(2));
  const EventLoop::Timer third = loop_.StartTimer(absl::Hours(1), Record(3));
  Advance(absl::Hours(1));
  EXPECT_THAT(ran_, ElementsAre(3));
}

TEST_F(EventLoopTest, TimerThatRenewsItselfDoesNotStarvePosts) {
  std::function<void()> renew = [&] { loop_.PostAfter(absl::ZeroDuration(), renew); };
  loop_.RunAndWait(renew);
  loop_.RunAndWait(Record(1));
  loop_.Stop();
  EXPECT_THAT(ran_, ElementsAre(1));
}

TEST_F(EventLoopTest, StopRunsEarlierPostsAndDestroysTheRest) {
  const auto captured = std::make_shared<int>();
  loop_.Post(Record(1));
  loop_.PostAfter(absl::Hours(1), [captured] { ADD_FAILURE(); });
  loop_.Stop();
  loop_.Stop();
  loop_.Post([captured] { ADD_FAILURE(); });
  loop_.PostAfter(absl::ZeroDuration(), [captured] { ADD_FAILURE(); });
  loop_.RunAndWait([captured] { ADD_FAILURE(); });
  EXPECT_THAT(ran_, ElementsAre(1));
  EXPECT_EQ(captured.use_count(), 1);
}

TEST(EventLoopRealTimeTest, TimerFromAnotherThreadWakesASleepingLoop) {
  EventLoop loop("test");
  loop.PostAfter(absl::Hours(1), [] {});
  loop.RunAndWait([] {});
  const absl::Time start = loop.Now();
  std::promise<void> fired;
  loop.PostAfter(absl::Milliseconds(3), [&fired] { fired.set_value(); });
  fired.get_future().wait();
  EXPECT_GE(loop.Now() - start, absl::Milliseconds(3));
}

TEST(EventLoopRealTimeTest, PostsAndTimersRacingStopAreAllRunOrDestroyed) {
  for (int round = 0; round < 100; ++round) {
    const auto captured = std::make_shared<int>();
    EventLoop loop("test");
    {
      const std::jthread poster([&] {
        for (int i = 0; i < 50; ++i) loop.Post([captured] {});
      });
      const std::jthread timers([&] {
        for (int i = 0; i < 50; ++i) {
          const EventLoop::Timer cancelled = loop.StartTimer(absl::ZeroDuration(), [captured] {});
          loop.PostAfter(absl::Milliseconds(i % 2), [captured] {});
        }
      });
      const std::jthread stopper([&] { loop.Stop(); });
      loop.Stop();
    }
    ASSERT_EQ(captured.use_count(), 1);
  }
}

TEST(LoopGroupTest, HasAtLeastOneLoop) { EXPECT_EQ(LoopGroup("test", 0).size(), 1); }

TEST(LoopGroupTest, ConsecutiveIdsCoverTheLoopsAndKeepTheirPlace) {
  LoopGroup loops("test", 3);
  const std::set all = {&loops.For(7), &loops.For(8), &loops.For(9)};
  EXPECT_EQ(all.size(), 3);
  EXPECT_TRUE(all.contains(&loops.For(-5)));
  loops.For(7).RunAndWait([&loops] {
    EXPECT_TRUE(loops.For(10).IsCurrent());
    EXPECT_FALSE(loops.For(8).IsCurrent());
  });
}

}  // namespace
}  // namespace feedline
