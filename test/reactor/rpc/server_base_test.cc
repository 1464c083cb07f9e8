#include "reactor/rpc/server_base.h"

#include <future>
#include <thread>
#include <vector>

#include "support/echo_server.h"
#include "support/test_client.h"
#include "support/testing.h"

namespace feedline {
namespace {

// Makes one call of a sequence, and checks it against a model of the life cycle.
class LifeCycleModel {
 public:
  LifeCycleModel(Server& server, bool port_is_taken)
      : server_(server), port_is_taken_(port_is_taken) {}

  void Start() {
    const absl::Status status = server_.Start();
    if (!used_ && port_is_taken_) failed_ = stopped_ = true;
    used_ = true;
    if (failed_) {
      EXPECT_TRUE(Fails(status, Code::kFailedPrecondition, "address already in use"));
    } else if (stopped_) {
      EXPECT_TRUE(Fails(status, Code::kFailedPrecondition, "cannot be started after"));
    } else {
      EXPECT_TRUE(IsOk(status));
      bound_ = true;
    }
  }

  void Stop() {
    server_.Stop();
    used_ = stopped_ = true;
  }

  void Join() {
    // It would wait, as JoinReturnsWhenAnotherThreadStops checks.
    if (used_ && !stopped_) return;
    EXPECT_EQ(server_.Join().code(), !used_ || failed_ ? Code::kFailedPrecondition : Code::kOk);
  }

  void CheckPort() const {
    EXPECT_EQ(server_.BoundPort() != 0, bound_);
    EXPECT_EQ(!server_.BoundAddress().empty(), bound_);
  }

 private:
  Server& server_;
  const bool port_is_taken_;
  bool used_ = false;
  bool stopped_ = false;
  bool failed_ = false;
  bool bound_ = false;
};

TEST(ServerBaseTest, EveryOrderOfFourCallsIsHarmlessOrAClearError) {
  EchoServer squatter;
  ASSERT_TRUE(IsOk(squatter.Start()));
  const std::array steps = {&LifeCycleModel::Start, &LifeCycleModel::Stop, &LifeCycleModel::Join};
  for (const bool port_is_taken : {false, true}) {
    for (int order = 0; order < 3 * 3 * 3 * 3; ++order) {
      SCOPED_TRACE(testing::Message() << "order " << order << ", port taken " << port_is_taken);
      EchoServer server(port_is_taken ? squatter.BoundPort() : 0);
      LifeCycleModel model(server, port_is_taken);
      for (int i = 0, rest = order; i < 4; ++i, rest /= 3) {
        (model.*steps[rest % 3])();
        model.CheckPort();
      }
      server.Stop();
      EXPECT_EQ(server.closing_hooks_run, 2);
    }
  }
}

TEST(ServerBaseTest, JoinReturnsWhenAnotherThreadStops) {
  EchoServer server;
  ASSERT_TRUE(IsOk(server.Start()));
  auto hooks_run_at_join = std::async(std::launch::async, [&server] {
    EXPECT_TRUE(IsOk(server.Join()));
    return server.closing_hooks_run.load();
  });
  EXPECT_TRUE(IsOk(TestClient(server.BoundAddress()).Call(kEcho)));
  server.Stop();
  EXPECT_EQ(hooks_run_at_join.get(), 2);
}

TEST(ServerBaseTest, StopInterruptsAStartThatIsWaiting) {
  EchoServer server;
  server.after_listen = [](const std::stop_token& stop) {
    EXPECT_TRUE(Eventually([&stop] { return stop.stop_requested(); }));
    return absl::UnavailableError("gave up");
  };
  auto started = std::async(std::launch::async, [&server] { return server.Start(); });
  ASSERT_TRUE(Eventually([&server] { return server.BoundPort() != 0; }));
  server.Stop();
  EXPECT_TRUE(Fails(started.get(), Code::kCancelled));
  EXPECT_TRUE(IsOk(server.Join()));
}

TEST(ServerBaseTest, StartsAndStopsFromManyThreadsCloseOnce) {
  for (int round = 0; round < 50; ++round) {
    EchoServer server;
    {
      std::vector<std::jthread> threads;
      for (int i = 0; i < 2; ++i) {
        threads.emplace_back([&server] { server.Start().IgnoreError(); });
        threads.emplace_back([&server] { server.Join().IgnoreError(); });
        threads.emplace_back([&server] { server.Stop(); });
      }
    }
    ASSERT_EQ(server.closing_hooks_run, 2);
  }
}

TEST(ServerBaseTest, StopEndsCallsThatTheServiceNeverReleases) {
  EchoServer server;
  ASSERT_TRUE(IsOk(server.Start()));
  TestClient client(server.BoundAddress());
  std::vector<std::future<absl::StatusOr<Text>>> calls(100);
  for (auto& call : calls) call = client.Start(kPark);
  ASSERT_TRUE(Eventually([&] { return server.parked() == calls.size(); }));
  server.Stop();
  for (auto& call : calls) EXPECT_TRUE(IsRetryable(call.get().status()));
  // The handles outlive the gRPC server.
  server.TakeParked().Finish(TextOf("too late"));
}

TEST(ServerBaseTest, PortCanBeUsedAgainAtOnce) {
  EchoServer first;
  ASSERT_TRUE(IsOk(first.Start()));
  TestClient client(first.BoundAddress());
  ASSERT_TRUE(IsOk(client.Call(kEcho)));
  first.Stop();
  EchoServer second(first.BoundPort());
  EXPECT_TRUE(IsOk(second.Start()));
}

}  // namespace
}  // namespace feedline
