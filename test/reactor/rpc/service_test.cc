#include <future>
#include <latch>

#include "reactor/rpc/stream_ends.h"
#include "support/echo_server.h"
#include "support/test_client.h"
#include "support/testing.h"

namespace feedline {
namespace {

TEST(ServiceTest, CloseEndsOpenCallsAndStreamsAndRefusesNewOnes) {
  constexpr const char* kHold = "/test.Echo/Hold";
  std::promise<Stream> accepted;
  EchoServer server;
  server.service().HandleStream(
      kHold, [&accepted](Stream stream, PeerLookup) { accepted.set_value(std::move(stream)); });
  ASSERT_TRUE(IsOk(server.Start()));
  TestClient client(server.BoundAddress());
  auto parked = client.Start(kPark);
  Stream stream = StreamEnds::Open(client.channel(), kHold);
  const auto ended = std::make_shared<std::promise<absl::Status>>();
  stream.Read([ended](const absl::StatusOr<absl::Cord>& end) { ended->set_value(end.status()); });
  const Stream held = accepted.get_future().get();
  ASSERT_TRUE(Eventually([&server] { return server.parked() == 1; }));

  server.service().Close();
  EXPECT_TRUE(server.TakeParked().cancelled());
  EXPECT_TRUE(held.ended());
  EXPECT_TRUE(Fails(parked.get(), Code::kCancelled));
  EXPECT_TRUE(Fails(ended->get_future().get(), Code::kCancelled));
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
