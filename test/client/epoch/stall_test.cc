// What a reader does when a worker never answers, or dies in the middle of a round.

#include <future>

#include "absl/time/clock.h"
#include "client/client.h"
#include "client/client_fixture.h"
#include "client/epoch/task_set.h"
#include "reactor/net/address.h"

namespace feedline {
namespace {

std::string NobodysAddress() { return absl::StrCat("127.0.0.1:", Must(ReservePort("127.0.0.1"))); }

// A stock worker cannot tell the dispatcher that its task goes unread, so only the reader knows.
TEST(StallTest, ReaderGivesUpOnAWorkerThatItHasNeverReached) {
  TestCluster cluster;
  wire::WorkerHeartbeatRequest worker;
  worker.set_worker_address(NobodysAddress());
  Must(cluster.client().Call(methods::kWorkerHeartbeat, worker));
  FakeClock clock;
  const auto client = Must(NewClient({cluster.dispatcher().BoundAddress()}, {.clock = &clock}));
  const auto reader = Must(client->Read({.dataset_id = cluster.Register({.count = 1})}));
  const absl::Status error =
      AdvanceUntilReady(clock, absl::Seconds(1), std::async([&] { return NextError(*reader); }));
  EXPECT_TRUE(Fails(error, Code::kFailedPrecondition, worker.worker_address()));
}

TEST(StallTest, ConnectionToAWorkerIsLetGoOnceItsTaskIsNoLongerListed) {
  for (const char* transport : {"stream", "unary"}) {
    const std::string worker = NobodysAddress();
    const auto runtime = Must(ClientRuntime::Create({NobodysAddress()}, {}));
    Inbox inbox(SystemClock());
    const ReaderContext context{*runtime, inbox, {.transport = transport}};
    std::unique_ptr<TaskSet> tasks;
    Channel channel;
    runtime->loop()->RunAndWait([&] {
      wire::ClientHeartbeatResponse news;
      news.add_task_info()->set_worker_address(worker);
      tasks = MakeFirstComeTasks(context, [] {});
      tasks->Update(news);
      channel = runtime->WorkerChannel(worker);
      EXPECT_GT(channel.use_count(), 2);
      tasks->Update({});
    });
    // The other is the runtime's own, which it closes when nobody else has the channel.
    const absl::Time deadline = absl::Now() + absl::Minutes(1);
    while (channel.use_count() > 2 && absl::Now() < deadline) absl::SleepFor(absl::Milliseconds(1));
    EXPECT_EQ(channel.use_count(), 2) << transport;
    runtime->loop()->RunAndWait([&] { tasks.reset(); });
  }
}

class HalfRoundTest : public testing::Test {
 protected:
  // Leaves a task of two consumers whose worker is gone.
  void SetUp() override {
    worker_.set_worker_address(NobodysAddress());
    worker_.set_is_feedline(true);
    Must(cluster_.client().Call(methods::kWorkerHeartbeat, worker_));
    wire::GetOrCreateJobRequest job;
    job.set_job_name("rounds");
    job.set_num_consumers(2);
    task_id_ = cluster_.Poll(cluster_.Begin({}, false, job)).task_info(0).task_id();
    worker_.set_intent(wire::WorkerHeartbeatRequest::LEAVE);
    Must(cluster_.client().Call(methods::kWorkerHeartbeat, worker_));
  }

  // Votes until the task is removed, as a consumer does.
  std::future<absl::Status> Vote(int64_t consumer, int64_t round, bool after_a_skip = false) {
    wire::MaybeRemoveTaskRequest vote;
    vote.set_task_id(task_id_);
    vote.set_consumer_index(consumer);
    vote.set_round(round);
    vote.set_skipped_previous_round(after_a_skip);
    return std::async(std::launch::async, [this, vote] {
      while (true) {
        const auto answer = cluster_.client().Call(methods::kMaybeRemoveTask, vote);
        if (!answer.ok() || answer->removed()) return answer.status();
      }
    });
  }

  TestCluster cluster_;
  wire::WorkerHeartbeatRequest worker_;
  int64_t task_id_ = 0;
};

TEST_F(HalfRoundTest, ConsumersThatHadDifferentSharesAllGetAnError) {
  auto behind = Vote(0, 5);
  EXPECT_TRUE(Fails(Vote(1, 6).get(), Code::kDataLoss, "cannot stay in step"));
  EXPECT_TRUE(Fails(behind.get(), Code::kDataLoss, "cannot stay in step"));
}

TEST_F(HalfRoundTest, ConsumersGoOnIfTheRoundWasASkip) {
  auto behind = Vote(0, 5);
  EXPECT_TRUE(IsOk(Vote(1, 6, /*after_a_skip=*/true).get()));
  EXPECT_TRUE(IsOk(behind.get()));
}

}  // namespace
}  // namespace feedline
