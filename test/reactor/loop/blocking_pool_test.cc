#include "feedline/blocking_pool.h"

#include <atomic>
#include <latch>
#include <memory>
#include <vector>

#include "support/testing.h"

namespace feedline {
namespace {

TEST(BlockingPoolTest, StuckJobsDoNotHoldUpOthers) {
  std::latch all_running(50);
  BlockingPool pool({});
  for (int i = 0; i < 50; ++i) pool.Run([&all_running] { all_running.arrive_and_wait(); });
  EXPECT_EQ(pool.Stop(absl::InfiniteDuration()), 0);
  EXPECT_TRUE(all_running.try_wait());
}

TEST(BlockingPoolTest, JobsPastTheThreadLimitWaitInOrder) {
  std::latch release(1);
  std::vector<int> order;
  BlockingPool pool({.max_threads = 1});
  pool.Run([&release] { release.wait(); });
  for (int i = 0; i < 3; ++i) pool.Run([&order, i] { order.push_back(i); });
  EXPECT_EQ(pool.thread_count(), 1);
  release.count_down();
  pool.Stop(absl::InfiniteDuration());
  EXPECT_THAT(order, testing::ElementsAre(0, 1, 2));
}

TEST(BlockingPoolTest, IdleThreadsRetireAndComeBack) {
  std::atomic<int> ran = 0;
  BlockingPool pool({.idle_timeout = absl::Microseconds(100)});
  for (int round = 1; round <= 200; ++round) {
    pool.Run([&ran] { ++ran; });
    ASSERT_TRUE(Eventually([&] { return ran == round; }));
  }
  EXPECT_TRUE(Eventually([&pool] { return pool.thread_count() == 0; }));
}

TEST(BlockingPoolTest, StopAbandonsAStuckJobWhichMayOutliveThePool) {
  const auto release = std::make_shared<std::latch>(1);
  {
    std::latch running(1);
    BlockingPool pool({});
    pool.Run([release, &running] {
      running.count_down();
      release->wait();
    });
    running.wait();
    EXPECT_EQ(pool.Stop(absl::Milliseconds(1)), 1);
    pool.Run([] { ADD_FAILURE(); });
  }
  release->count_down();
  EXPECT_TRUE(Eventually([&release] { return release.use_count() == 1; }));
}

TEST(BlockingPoolTest, ParallelForRunsEachStepOnceEvenAfterStop) {
  BlockingPool pool({});
  std::vector<int> runs(1000);
  pool.ParallelFor(runs.size(), 3, [&runs](size_t i) { ++runs[i]; });
  pool.ParallelFor(0, 3, [](size_t) { ADD_FAILURE(); });
  pool.Stop(absl::InfiniteDuration());
  pool.ParallelFor(runs.size(), 3, [&runs](size_t i) { ++runs[i]; });
  EXPECT_THAT(runs, testing::Each(2));
}

TEST(BlockingPoolTest, GreedyGroupLeavesThreadsForOthers) {
  BlockingPool pool({.max_threads = 3, .max_threads_per_group = 2});
  std::latch gate(1);
  std::atomic<int> begun = 0;
  for (int i = 0; i < 10; ++i) {
    pool.RunInGroup("greedy", [&] {
      ++begun;
      gate.wait();
    });
  }
  std::latch other(1);
  pool.RunInGroup("other", [&other] { other.count_down(); });
  other.wait();
  EXPECT_LE(begun, 2);
  gate.count_down();
  pool.Stop(absl::InfiniteDuration());
  EXPECT_EQ(begun, 10);
}

}  // namespace
}  // namespace feedline
