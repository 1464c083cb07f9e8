#include "feedline/bounded_queue.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "feedline/event_loop.h"
#include "support/testing.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Queue = BoundedQueue<int>;

class BoundedQueueTest : public testing::Test {
 protected:
  std::optional<Queue::WaiterId> Read(const std::string& reader,
                                      const std::stop_token& cancel = {}) {
    return queue_.Pop(cancel, [this, reader](const absl::StatusOr<int>& got) {
      log_.push_back(absl::StrCat(
          reader, " ",
          got.ok() ? absl::StrCat(*got) : absl::StatusCodeToString(got.status().code())));
    });
  }

  std::vector<std::string> log_;
  Queue queue_{100, [this] { log_.emplace_back("room"); }};
};

TEST_F(BoundedQueueTest, ServesAReadyItemAtOnceAndParksOtherwise) {
  EXPECT_TRUE(queue_.Push(1, 10));
  EXPECT_FALSE(Read("a").has_value());
  EXPECT_TRUE(Read("b").has_value());
  EXPECT_TRUE(Read("c").has_value());
  EXPECT_THAT(log_, ElementsAre("a 1"));
  EXPECT_EQ(queue_.level().parked_readers, 2);
  queue_.Push(2, 10);
  queue_.Push(3, 10);
  EXPECT_THAT(log_, ElementsAre("a 1", "b 2", "c 3"));
}

TEST_F(BoundedQueueTest, PausesAtTheLimitAndResumesOnceAtHalf) {
  for (int i = 1; i <= 3; ++i) EXPECT_TRUE(queue_.Push(i, 25));
  EXPECT_FALSE(queue_.Push(4, 25));
  Read("a");
  EXPECT_TRUE(queue_.level().full);
  Read("b");
  Read("c");
  EXPECT_THAT(log_, ElementsAre("a 1", "b 2", "room", "c 3"));
}

TEST_F(BoundedQueueTest, ItemAboveTheLimitPasses) {
  EXPECT_FALSE(queue_.Push(1, 1000));
  Read("a");
  EXPECT_THAT(log_, ElementsAre("a 1", "room"));
  EXPECT_EQ(queue_.level().bytes, 0);
}

TEST_F(BoundedQueueTest, CancelledReaderConsumesNothing) {
  const std::stop_source cancel;
  Read("parked", cancel.get_token());
  cancel.request_stop();
  queue_.Push(1, 10);
  Read("late", cancel.get_token());
  Read("live");
  EXPECT_THAT(log_, ElementsAre("parked CANCELLED", "late CANCELLED", "live 1"));
}

TEST_F(BoundedQueueTest, WithdrawTouchesOnlyAReaderThatIsStillParked) {
  const Queue::WaiterId served = Read("a").value_or(99);
  const Queue::WaiterId waiting = Read("b").value_or(99);
  queue_.Push(1, 10);
  queue_.Withdraw(served, absl::DeadlineExceededError(""));
  queue_.Withdraw(waiting, absl::DeadlineExceededError(""));
  queue_.Withdraw(waiting, absl::DeadlineExceededError(""));
  EXPECT_THAT(log_, ElementsAre("a 1", "b DEADLINE_EXCEEDED"));
}

TEST_F(BoundedQueueTest, CloseLetsItemsDrainAndAbortDoesNot) {
  queue_.Push(1, 10);
  queue_.Push(2, 10);
  queue_.Close(absl::OutOfRangeError(""));
  EXPECT_FALSE(queue_.Push(3, 10));
  Read("a");
  queue_.Abort(absl::AbortedError(""));
  queue_.Close(absl::OutOfRangeError(""));
  Read("b");
  EXPECT_THAT(log_, ElementsAre("a 1", "b ABORTED"));
}

TEST_F(BoundedQueueTest, CloseAnswersParkedAndLaterReaders) {
  Read("a");
  EXPECT_THAT(log_, IsEmpty());
  queue_.Close(absl::OutOfRangeError(""));
  Read("b");
  EXPECT_THAT(log_, ElementsAre("a OUT_OF_RANGE", "b OUT_OF_RANGE"));
}

TEST_F(BoundedQueueTest, OkClosesAsTheEndButAbortsAsAnError) {
  queue_.Close();
  Read("a");
  queue_.Abort(absl::OkStatus());
  Read("b");
  EXPECT_THAT(log_, ElementsAre("a OUT_OF_RANGE", "b CANCELLED"));
}

TEST(BoundedQueueLimitTest, EmptyItemsFillAQueueThatNeedsNoListener) {
  Queue queue(2);
  EXPECT_TRUE(queue.Push(1, 0));
  EXPECT_FALSE(queue.Push(2, 0));
  EXPECT_THAT(queue.PopReady(100, 100), ElementsAre(1, 2));
}

TEST_F(BoundedQueueTest, ReaderMayCallTheQueueAgain) {
  queue_.Pop({}, [this](const absl::StatusOr<int>&) { Read("inner"); });
  queue_.Push(1, 10);
  queue_.Push(2, 10);
  EXPECT_THAT(log_, ElementsAre("inner 2"));
}

// Producing, reading, cancelling, timing out and closing each have a thread.
TEST(BoundedQueueRaceTest, EveryReaderIsAnsweredOnceAndNoItemIsLostOrRepeated) {
  constexpr int kReads = 300;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::minstd_rand random(seed + 1);
    const int close_after = static_cast<int>(random() % kReads);
    std::vector<std::atomic<int>> answers(kReads);
    std::vector<std::stop_source> cancels(kReads);
    std::mutex mutex;
    std::vector<int> received;
    const auto keep = [&](const absl::StatusOr<int>& got) {
      std::scoped_lock lock(mutex);
      if (got.ok()) received.push_back(*got);
    };
    Queue queue(1 << 20, [] {});
    EventLoop timers("test");
    std::atomic<int> issued = 0;
    int accepted = 0;
    {
      const std::jthread producer([&] {
        for (; accepted < kReads && queue.Push(accepted, 1); ++accepted) {
          while (issued < accepted) std::this_thread::yield();
        }
      });
      const std::jthread canceller([&] {
        for (int i = 0; i < kReads; i += 3) {
          while (issued < i) std::this_thread::yield();
          cancels[i].request_stop();
        }
      });
      const std::jthread closer([&] {
        while (issued < close_after) std::this_thread::yield();
        queue.Close(absl::OutOfRangeError(""));
      });
      for (int i = 0; i < kReads; ++i, ++issued) {
        const auto waiter =
            queue.Pop(cancels[i].get_token(), [&, i](const absl::StatusOr<int>& got) {
              ++answers[i];
              keep(got);
            });
        if (waiter.has_value() && random() % 3 == 0) {
          timers.PostAfter(absl::ZeroDuration(), [&queue, waiter = *waiter] {
            queue.Withdraw(waiter, absl::DeadlineExceededError(""));
          });
        }
        if (random() % 8 == 0) std::this_thread::yield();
      }
    }
    timers.Stop();
    while (queue.level().items > 0) queue.Pop({}, keep);

    ASSERT_TRUE(std::ranges::all_of(answers, [](const auto& count) { return count == 1; })) << seed;
    std::vector<int> expected(accepted);
    std::iota(expected.begin(), expected.end(), 0);
    std::ranges::sort(received);
    ASSERT_EQ(received, expected) << seed;
  }
}

}  // namespace
}  // namespace feedline
