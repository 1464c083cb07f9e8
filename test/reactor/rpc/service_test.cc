#include <future>
#include <latch>

#include "support/echo_server.h"
#include "support/next_message.h"
#include "support/test_client.h"
#include "support/testing.h"

namespace feedline {
namespace {

TEST(ServiceTest, CloseEndsOpenCallsAndStreamsAndRefusesNewOnes) {
  constexpr BidiStreamingMethod<Text, Text> kHold{"/test.Echo/Hold"};
  std::promise<StreamingCall<Text>> accepted;
  EchoServer server;
  server.service().Handle(
      kHold, [&accepted](const auto&, auto call) { accepted.set_value(std::move(call)); });
  ASSERT_TRUE(IsOk(server.Start()));
  TestClient client(server.BoundAddress());
  auto parked = client.Start(kPark);
  const auto stream = OpenStream(client.channel(), kHold);
  const StreamingCall<Text> held = accepted.get_future().get();
  ASSERT_TRUE(Eventually([&server] { return server.parked() == 1; }));

  server.service().Close();
  EXPECT_TRUE(server.TakeParked().cancelled());
  EXPECT_TRUE(held.ended() && held.cancelled());
  EXPECT_TRUE(Fails(parked.get(), Code::kCancelled));
  EXPECT_TRUE(Fails(NextOf(stream.responses).get(), Code::kCancelled));
  EXPECT_TRUE(Fails(client.Call(kEcho), Code::kUnavailable, "stopped"));
}

TEST(ServiceTest, CloseWaitsForAHandlerThatIsRunning) {
  constexpr Method<Text, Text> kLinger{"/test.Echo/Linger"};
  std::latch entered(1);
  std::latch leave(1);
  EchoServer server;
  server.service().Handle(kLinger, [&](const Text& text, Call<Text> call) {
    entered.count_down();
    leave.wait();
    std::move(call).Finish(text);
  });
  ASSERT_TRUE(IsOk(server.Start()));
  TestClient client(server.BoundAddress());
  auto lingering = client.Start(kLinger);
  entered.wait();
  const auto closed = std::async(std::launch::async, [&server] { server.service().Close(); });
  TestClient other(server.BoundAddress());
  EXPECT_TRUE(Eventually([&other] { return !other.Call(kEcho).ok(); }));
  EXPECT_EQ(closed.wait_for(std::chrono::seconds(0)), std::future_status::timeout);
  leave.count_down();
  EXPECT_TRUE(IsOk(lingering.get()));
}

}  // namespace
}  // namespace feedline
