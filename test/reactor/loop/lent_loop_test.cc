#include <uv.h>

#include <memory>
#include <thread>
#include <vector>

#include "feedline/event_loop.h"
#include "reactor/loop/loop_sharing.h"
#include "support/testing.h"

namespace feedline {
namespace {

class LentLoopTest : public testing::Test {
 protected:
  ~LentLoopTest() override {
    loop_.reset();
    EXPECT_EQ(uv_run(&uv_, UV_RUN_DEFAULT), 0);
    EXPECT_EQ(uv_loop_close(&uv_), 0);
  }

  Callback Note(int value) {
    return [this, value] { ran_.push_back(value); };
  }

  std::vector<int> ran_;
  uv_loop_t uv_{};
  const int initialized_ = uv_loop_init(&uv_);
  std::unique_ptr<EventLoop> loop_ = std::make_unique<EventLoop>(&uv_);
};

TEST_F(LentLoopTest, ATimerSetOutsideATurnStillFires) {
  uv_.data = this;
  loop_->PostAfter(absl::Milliseconds(1), [this] {
    ran_.push_back(1);
    loop_.reset();
  });
  EXPECT_EQ(uv_run(&uv_, UV_RUN_DEFAULT), 0);
  EXPECT_THAT(ran_, testing::ElementsAre(1));
  EXPECT_EQ(uv_.data, this);
}

TEST_F(LentLoopTest, AnotherThreadPostsAndStops) {
  std::thread other([this] {
    EXPECT_FALSE(loop_->IsCurrent());
    loop_->Post([this] { ran_.push_back(loop_->IsCurrent() ? 1 : 0); });
    loop_->Stop();
    EXPECT_THAT(ran_, testing::ElementsAre(1));
  });
  EXPECT_EQ(uv_run(&uv_, UV_RUN_DEFAULT), 0);
  other.join();
}

TEST_F(LentLoopTest, WaitingInsideACallbackKeepsTheOrderOfPosts) {
  loop_->Post([this] {
    loop_->RunAndWait(Note(2));
    ran_.push_back(3);
  });
  loop_->Post(Note(1));
  uv_run(&uv_, UV_RUN_ONCE);
  EXPECT_THAT(ran_, testing::ElementsAre(1, 2, 3));
}

TEST_F(LentLoopTest, AWaitOnItsThreadIsServedByItsTimers) {
  LoopSharing::KeepTurningDuring(loop_.get(), [this] {
    std::atomic<bool> fired = false;
    loop_->PostAfter(absl::Milliseconds(2), [&fired] { fired = true; });
    EXPECT_TRUE(Eventually([&fired] { return fired.load(); }));
  });
}

TEST(GuestLoopTest, StoppingOneDropsOnlyItsOwnWork) {
  FakeClock clock;
  EventLoop host("host", clock);
  const auto leaving = LoopSharing::NewGuest(host);
  const auto staying = LoopSharing::NewGuest(host);
  std::vector<int> ran;
  const auto captured = std::make_shared<int>();
  leaving->Post([&ran] { ran.push_back(1); });
  leaving->PostAfter(absl::Seconds(1), [&ran, captured] { ran.push_back(-1); });
  staying->PostAfter(absl::Seconds(1), [&ran] { ran.push_back(2); });
  leaving->Stop();
  EXPECT_EQ(captured.use_count(), 1);
  leaving->Post([&ran] { ran.push_back(-2); });
  clock.Advance(absl::Seconds(1));
  staying->RunAndWait([] {});
  EXPECT_THAT(ran, testing::ElementsAre(1, 2));
}

TEST(GuestLoopTest, OneThatOutlivesItsHostRunsNothing) {
  const auto guest = LoopSharing::NewGuest(*std::make_unique<EventLoop>("host"));
  bool ran = false;
  guest->RunAndWait([&ran] { ran = true; });
  EXPECT_FALSE(ran);
}

}  // namespace
}  // namespace feedline
