#include "feedline/rpc_client.h"

#include <atomic>
#include <thread>

#include "reactor/access/credentials.h"
#include "support/echo_server.h"
#include "support/testing.h"

namespace feedline {
namespace {

class RpcClientTest : public testing::Test {
 protected:
  // Fails with `failure_` until `failures_` attempts have been made.
  static constexpr Method<Text, Text> kFlaky{"/test.Echo/Flaky"};

  RpcClientTest() {
    server_.service().Handle(kFlaky, [this](const Text& text, Call<Text> call) {
      std::move(call).Finish(
          attempts_++ < failures_ ? absl::StatusOr<Text>(absl::Status(failure_, "flaky")) : text);
    });
    ABSL_CHECK_OK(server_.Start());
    channel_ = Credentials().Connect(server_.BoundAddress());
  }

  void Send(Method<Text, Text> method, CallOptions options) {
    options.on_retry = [this](const absl::Status&) { ++retries_; };
    client_.Send(channel_, method, TextOf("hello"), std::move(options),
                 [this](absl::StatusOr<Text> got) {
                   result_ = std::move(got);
                   ++done_;
                 });
  }

  // Lets each pause run out, until the call is done.
  void RunPauses() {
    ASSERT_TRUE(Eventually([this] {
      clock_.Advance(absl::Seconds(1));
      return done_ > 0;
    }));
  }

  std::atomic<Code> failure_ = Code::kUnavailable;
  std::atomic<int> failures_ = 1 << 30;
  std::atomic<int> attempts_ = 0;
  std::atomic<int> retries_ = 0;
  std::atomic<int> done_ = 0;
  absl::StatusOr<Text> result_;
  EchoServer server_;
  Channel channel_;
  FakeClock clock_;
  EventLoop loop_{"test", clock_};
  RpcClient client_{loop_};
};

TEST_F(RpcClientTest, RetriesUntilItSucceeds) {
  failures_ = 5;
  Send(kFlaky, {.retry_for = absl::InfiniteDuration()});
  RunPauses();
  EXPECT_EQ(Must(result_).value(), "hello");
  EXPECT_EQ(retries_, 5);
}

TEST_F(RpcClientTest, DoesNotRetryAFinalCode) {
  failure_ = Code::kResourceExhausted;
  Send(kFlaky, {.retry_for = absl::InfiniteDuration()});
  RunPauses();
  EXPECT_TRUE(Fails(result_, Code::kResourceExhausted));
  EXPECT_EQ(attempts_, 1);
}

TEST_F(RpcClientTest, GivesUpWithTheLastErrorWhenItsTimeIsSpent) {
  Send(kFlaky, {.retry_for = absl::Seconds(30)});
  RunPauses();
  EXPECT_TRUE(Fails(result_, Code::kUnavailable, "flaky"));
  EXPECT_GT(attempts_, 1);
  EXPECT_GE(clock_.Now() - absl::Time(), absl::Seconds(30));
}

TEST_F(RpcClientTest, SlowAttemptIsUnavailable) {
  Send(kPark, {.attempt_timeout = absl::Milliseconds(5)});
  RunPauses();
  EXPECT_TRUE(Fails(result_, Code::kUnavailable, "no answer within 5ms"));
}

TEST_F(RpcClientTest, CancelEndsAPauseWithoutTheClockMoving) {
  const std::stop_source cancel;
  Send(kFlaky, {.retry_for = absl::InfiniteDuration(), .cancel = cancel.get_token()});
  ASSERT_TRUE(Eventually([this] { return retries_ == 1; }));
  cancel.request_stop();
  ASSERT_TRUE(Eventually([this] { return done_ == 1; }));
  EXPECT_TRUE(Fails(result_, Code::kCancelled));
  EXPECT_EQ(attempts_, 1);
}

TEST_F(RpcClientTest, CloseEndsCallsUnderWayAndRefusesNewOnes) {
  Send(kPark, {.retry_for = absl::InfiniteDuration()});
  ASSERT_TRUE(Eventually([this] { return server_.parked() == 1; }));
  client_.Close();
  EXPECT_EQ(done_, 1);
  EXPECT_TRUE(Fails(result_, Code::kCancelled));
  EXPECT_TRUE(Fails(client_.SendAndWait(channel_, kEcho, {}, {}), Code::kCancelled));
}

TEST_F(RpcClientTest, ACallThatPausesOnAStoppedLoopIsCancelled) {
  Send(kFlaky, {.retry_for = absl::InfiniteDuration()});
  ASSERT_TRUE(Eventually([this] { return retries_ > 0; }));
  loop_.Stop();
  client_.Close();
  EXPECT_EQ(done_, 1);
  EXPECT_TRUE(Fails(result_, Code::kCancelled));
}

TEST_F(RpcClientTest, RetriesRacingCancelAndCloseEndOnce) {
  const std::jthread ticker([this](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield()) clock_.Advance(absl::Seconds(1));
  });
  for (int round = 0; round < 100; ++round) {
    std::atomic<int> ended = 0;
    const std::stop_source cancel;
    RpcClient client(loop_);
    for (int i = 0; i < 4; ++i) {
      client.Send(channel_, kFlaky, {},
                  {.retry_for = absl::InfiniteDuration(), .cancel = cancel.get_token()},
                  [&ended](const absl::StatusOr<Text>&) { ++ended; });
    }
    absl::SleepFor(absl::Microseconds(round * 20));
    const std::jthread canceller([&cancel] { cancel.request_stop(); });
    client.Close();
    ASSERT_EQ(ended, 4);
  }
}

}  // namespace
}  // namespace feedline
