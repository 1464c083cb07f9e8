#include <filesystem>
#include <set>
#include <string>

#include "reactor/rpc/server_base.h"
#include "reactor/trace/trace.h"
#include "services/profiler/capture.h"
#include "services/profiler/profiler.h"
#include "services/profiler/xspace.h"
#include "support/temp_folder.h"
#include "support/test_cluster.h"

namespace feedline {
namespace {

using PendingProfile = std::future<absl::StatusOr<wire::ProfileResponse>>;

wire::ProfileRequest RequestFor(const std::string& session, uint64_t milliseconds = 600'000) {
  wire::ProfileRequest request;
  request.set_session_id(session);
  request.mutable_opts()->set_duration_ms(milliseconds);
  return request;
}

void Terminate(TestClient& client, const std::string& session) {
  wire::TerminateRequest request;
  request.set_session_id(session);
  Must(client.Call(methods::kTerminate, request));
}

bool Recording() { return trace_internal::capturing; }

wire::XSpace SpaceIn(PendingProfile pending) {
  const wire::ProfileResponse response = Must(pending.get());
  wire::XSpace space;
  ABSL_CHECK(space.ParseFromString(response.tool_data().at(0).data()));
  return space;
}

std::set<std::string> EventNames(const wire::XSpace& space) {
  std::set<std::string> names;
  for (const auto& [id, metadata] : space.planes(0).event_metadata()) names.insert(metadata.name());
  return names;
}

class ProfiledServer final : public ServerBase {
 public:
  explicit ProfiledServer(Clock& clock)
      : ServerBase({}), loops_(std::make_shared<LoopGroup>("test", 1, clock)) {
    ABSL_CHECK_OK(Start());
  }
  ~ProfiledServer() override { Stop(); }

  void RunDueTimers() {
    loops_->control().RunAndWait([] {});
  }
  size_t pool_threads() const { return pool_.thread_count(); }

 private:
  absl::StatusOr<HostPort> ChooseAddress(const std::stop_token& /*stop*/) override {
    return HostPort{"localhost", 0};
  }
  void BeforeClose() override { profiler_.Close(); }
  void AfterClose() override { loops_->Stop(); }

  const std::shared_ptr<LoopGroup> loops_;
  BlockingPool pool_{{}};
  Profiler profiler_{service(), loops_, pool_, [](auto done) { std::move(done)("All is well"); }};
};

class ProfilerTest : public testing::Test {
 protected:
  PendingProfile Begin(const wire::ProfileRequest& request, const std::stop_token& cancel = {}) {
    PendingProfile pending = client_.Start(methods::kProfile, request, {.cancel = cancel});
    EXPECT_TRUE(Eventually(Recording));
    // The recording begins before its timer is set, and this waits for the lock around both.
    Terminate(client_, "no such session");
    return pending;
  }

  // Of two calls that differ only in their session, one is refused once the other has arrived.
  std::pair<PendingProfile, std::string> Schedule(wire::ProfileRequest request) {
    std::map<std::string, PendingProfile> calls;
    for (const char* session : {"a", "b"}) {
      request.set_session_id(session);
      calls[session] = client_.Start(methods::kProfile, request);
    }
    EXPECT_TRUE(Eventually([&] {
      return std::erase_if(calls, [](const auto& call) {
               return call.second.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
             }) == 1;
    }));
    return {std::move(calls.begin()->second), calls.begin()->first};
  }

  void Pass(absl::Duration time) {
    clock_.Advance(time);
    server_.RunDueTimers();
  }

  FakeClock clock_;
  ProfiledServer server_{clock_};
  TestClient client_{server_.BoundAddress()};
};

TEST_F(ProfilerTest, RecordsForTheDurationWithoutAThreadAndWritesNoFile) {
  const TempFolder folder;
  wire::ProfileRequest request = RequestFor("run", 2000);
  request.set_repository_root(std::string(folder.path()));
  PendingProfile pending = Begin(request);
  Pass(absl::Milliseconds(1999));
  {
    const Span span("in time");
  }
  EXPECT_EQ(server_.pool_threads(), 0);
  Pass(absl::Milliseconds(1));
  {
    const Span span("too late");
  }

  const std::set<std::string> names = EventNames(SpaceIn(std::move(pending)));
  EXPECT_TRUE(names.contains("in time"));
  EXPECT_FALSE(names.contains("too late"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST_F(ProfilerTest, WaitsForTheStartTime) {
  wire::ProfileRequest request = RequestFor("", 1000);
  request.mutable_opts()->set_start_timestamp_ns(absl::ToUnixNanos(absl::Now() + absl::Minutes(5)));
  auto [pending, session] = Schedule(request);
  Pass(absl::Minutes(3));
  EXPECT_FALSE(Recording());
  Pass(absl::Minutes(2));
  EXPECT_TRUE(Recording());
  Pass(absl::Seconds(1));
  EXPECT_TRUE(Must(pending.get()).empty_trace());
}

TEST_F(ProfilerTest, TerminateEndsACaptureThatHasNotBegun) {
  wire::ProfileRequest request = RequestFor("");
  request.mutable_opts()->set_start_timestamp_ns(absl::ToUnixNanos(absl::Now() + absl::Minutes(5)));
  auto [pending, session] = Schedule(request);
  Terminate(client_, session);
  EXPECT_TRUE(Must(pending.get()).empty_trace());
}

TEST_F(ProfilerTest, TerminateEndsOnlyTheRunningSessionOfThatName) {
  Terminate(client_, "run");
  PendingProfile pending = Begin(RequestFor("run"));
  Pass(absl::Seconds(1));
  {
    const Span span("work");
  }
  Terminate(client_, "run");
  EXPECT_TRUE(EventNames(SpaceIn(std::move(pending))).contains("work"));
}

TEST_F(ProfilerTest, RefusesTimesOutOfBounds) {
  for (const uint64_t milliseconds : {uint64_t{0}, uint64_t{600'001}, UINT64_MAX}) {
    EXPECT_TRUE(Fails(client_.Call(methods::kProfile, RequestFor("run", milliseconds)),
                      Code::kInvalidArgument, "between 1 and 600000"));
  }
  wire::ProfileRequest request = RequestFor("run");
  request.mutable_opts()->set_start_timestamp_ns(UINT64_MAX);
  EXPECT_TRUE(Fails(client_.Call(methods::kProfile, request), Code::kInvalidArgument, "clocks"));
}

TEST_F(ProfilerTest, AnotherSessionIsRefusedUntilTheFirstCallerLeaves) {
  const std::stop_source leave;
  PendingProfile first = Begin(RequestFor("first"), leave.get_token());
  EXPECT_TRUE(
      Fails(client_.Call(methods::kProfile, RequestFor("second")), Code::kInternal, "'first'"));
  leave.request_stop();
  EXPECT_TRUE(Fails(first.get(), Code::kCancelled));
  EXPECT_TRUE(Eventually([&] {
    return AdvanceUntilReady(clock_, absl::Milliseconds(1),
                             client_.Start(methods::kProfile, RequestFor("second", 1)))
        .ok();
  }));
}

TEST_F(ProfilerTest, AServerThatStopsAnswersWithWhatItHas) {
  PendingProfile pending = Begin(RequestFor("run"));
  {
    const Span span("work");
  }
  server_.Stop();
  EXPECT_TRUE(EventNames(SpaceIn(std::move(pending))).contains("work"));
}

TEST_F(ProfilerTest, MonitorGivesTheSummary) {
  wire::MonitorRequest request;
  EXPECT_EQ(Must(client_.Call(methods::kMonitor, request)).data(), "All is well");
  request.set_timestamp(true);
  EXPECT_THAT(Must(client_.Call(methods::kMonitor, request)).data(),
              testing::MatchesRegex("[-0-9]+ [:0-9]+ UTC\nAll is well"));
}

TEST(ProfiledClusterTest, ShowsAWorkersSpansWithoutTensorFlow) {
  TestCluster cluster;
  TestClient worker(cluster.AddWorker().BoundAddress());
  PendingProfile pending = worker.Start(methods::kProfile, RequestFor("run"));
  ASSERT_TRUE(Eventually(Recording));
  std::vector<int64_t> seen;
  ReadEpoch(cluster, cluster.Begin({.element_bytes = 8, .count = 10}), seen);
  Terminate(worker, "run");
  EXPECT_THAT(EventNames(SpaceIn(std::move(pending))),
              testing::IsSupersetOf({"produce", "encode", methods::kGetElement.path}));
}

}  // namespace
}  // namespace feedline
