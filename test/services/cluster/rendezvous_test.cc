#include <future>
#include <vector>

#include "cluster/cluster_client.h"
#include "cluster/cluster_limits.h"
#include "cluster/methods.h"
#include "support/temp_folder.h"
#include "support/test_cluster.h"

namespace feedline {
namespace {

RendezvousOptions At(TestCluster& cluster, absl::Duration timeout = absl::Minutes(1)) {
  return {.dispatcher_address = cluster.dispatcher().BoundAddress(), .timeout = timeout};
}

void Enrol(TestCluster& cluster, int index, const std::string& address) {
  Must(RegisterClusterTask(At(cluster), {"worker", index}, address, {}));
}

auto AskFor(TestCluster& cluster, int workers, int64_t wait_ms = INT64_MAX) {
  wire::GetClusterSpecRequest request;
  (*request.mutable_expected())["worker"] = workers;
  request.set_wait_ms(wait_ms);
  return cluster.client().Start(methods::kGetClusterSpec, request);
}

TEST(RendezvousTest, ParksCallsUntilTheirTasksAreThere) {
  TestCluster cluster;
  std::vector<decltype(AskFor(cluster, 0))> calls(40);
  for (int i = 0; i < 40; ++i) calls[i] = AskFor(cluster, 2 + (i % 2));
  Enrol(cluster, 1, "b:1");
  Enrol(cluster, 0, "a:1");
  for (int i = 0; i < 40; i += 2) {
    EXPECT_THAT(Must(calls[i].get()).jobs().at("worker").addresses(),
                testing::ElementsAre("a:1", "b:1"));
  }
  cluster.dispatcher().Stop();
  for (int i = 1; i < 40; i += 2) EXPECT_TRUE(IsRetryable(calls[i].get().status()));
}

TEST(RendezvousTest, SameQuestionGetsAReplacementsAddress) {
  TestCluster cluster;
  for (const char* address : {"a:1", "a:2"}) {
    Enrol(cluster, 0, address);
    EXPECT_EQ(Must(AskFor(cluster, 1).get()).jobs().at("worker").addresses(0), address);
  }
}

TEST(RendezvousTest, TimeOutNamesTheMissing) {
  FakeClock clock;
  TestCluster cluster({.clock = &clock});
  Enrol(cluster, 1, "b:1");
  const absl::Time began = clock.Now();
  const auto response = Must(AdvanceUntilReady(clock, absl::Minutes(1), AskFor(cluster, 3)));
  EXPECT_GE(clock.Now() - began, limits::kClusterWait);
  EXPECT_EQ(response.missing(), "worker 0, worker 2");
  EXPECT_THAT(response.jobs(), testing::IsEmpty());

  EXPECT_EQ(Must(AskFor(cluster, 1, INT64_MIN).get()).missing(), "worker 0");
  EXPECT_TRUE(Fails(AskFor(cluster, 0).get(), Code::kInvalidArgument, "has 0 tasks"));
  EXPECT_TRUE(Fails(AwaitClusterSpec(At(cluster, absl::ZeroDuration()), {}, 0, {}),
                    Code::kDeadlineExceeded, "waiting for worker 0 at"));
}

TEST(RendezvousTest, RefusesTooManyDifferentWaits) {
  TestCluster cluster;
  std::vector<decltype(AskFor(cluster, 0))> calls;
  for (size_t size = 1; size <= limits::kClusterQueries + 1; ++size)
    calls.push_back(AskFor(cluster, static_cast<int>(size)));
  const auto is_ready = [](const auto& call) {
    return call.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  };
  ASSERT_TRUE(Eventually([&] { return std::ranges::any_of(calls, is_ready); }));
  EXPECT_TRUE(Fails(std::ranges::find_if(calls, is_ready)->get(), Code::kUnavailable, "1024"));
}

TEST(RendezvousTest, RegistrationsAndWaitsSurviveARestartWithAJournal) {
  const TempFolder folder;
  const DispatcherConfig config{.work_dir = folder.path(), .fault_tolerant_mode = true};
  TestCluster cluster({}, config);
  Enrol(cluster, 0, "a:1");
  Enrol(cluster, 0, "a:2");
  auto waiting = std::async(std::launch::async, [options = At(cluster)] {
    return AwaitClusterSpec(options, {{"worker", 2}}, 0, {});
  });
  cluster.RestartDispatcher(config);
  Enrol(cluster, 1, "b:1");
  const ClusterView view = Must(waiting.get());
  EXPECT_EQ(view.spec, (ClusterSpec{{"worker", {"a:2", "b:1"}}}));
  EXPECT_EQ(view.generation, 1);

  cluster.RestartDispatcher({});
  EXPECT_EQ(Must(AwaitClusterSpec(At(cluster), {}, 0, {})).spec, ClusterSpec());
}

TEST(RendezvousTest, WaitCanBeCancelled) {
  TestCluster cluster;
  std::stop_source stop;
  auto waiting = std::async(std::launch::async, [&] {
    return AwaitClusterSpec(At(cluster, absl::InfiniteDuration()), {}, 1, stop.get_token());
  });
  Enrol(cluster, 0, "a:1");
  stop.request_stop();
  EXPECT_TRUE(Fails(waiting.get(), Code::kCancelled));
}

TEST(RendezvousTest, ChoosesAPortThatAGrpcServerCanBind) {
  TestCluster cluster;
  const std::string address = Must(RegisterClusterTask(At(cluster), {"ps", 0}, "", {}));
  const auto server = Must(NewDispatcherServer({.port = Must(HostPort::Parse(address)).port}));
  EXPECT_TRUE(IsOk(server->Start()));
  EXPECT_EQ(server->BoundAddress(), address);
}

TEST(RendezvousTest, SaysThatAWorkerIsNoDispatcher) {
  TestCluster cluster;
  EXPECT_TRUE(
      Fails(AwaitClusterSpec({.dispatcher_address = cluster.AddWorker().BoundAddress()}, {}, 0, {}),
            Code::kUnimplemented, "has no rendezvous"));
}

}  // namespace
}  // namespace feedline
