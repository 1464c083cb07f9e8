#include "barrier/barrier.h"

#include <gmock/gmock.h>
#include <grpcpp/grpcpp.h>

#include <deque>
#include <future>
#include <thread>

#include "barrier/barrier.grpc.pb.h"

namespace example {
namespace {

class BarrierTest : public testing::Test {
 protected:
  struct Caller {
    grpc::ClientContext context;
    WaitRequest request;
    WaitResponse response;
    std::shared_future<grpc::Status> status;
  };

  BarrierTest() {
    grpc::ServerBuilder builder;
    builder.RegisterService(barrier_.service().grpc_service());
    server_ = builder.BuildAndStart();
    stub_ = Barrier::NewStub(server_->InProcessChannel({}));
  }

  Caller& Wait(const std::string& name, int parties) {
    Caller& caller = callers_.emplace_back();
    caller.request.set_name(name);
    caller.request.set_parties(parties);
    const auto promise = std::make_shared<std::promise<grpc::Status>>();
    caller.status = promise->get_future();
    stub_->async()->Wait(&caller.context, &caller.request, &caller.response,
                         [promise](const grpc::Status& status) { promise->set_value(status); });
    return caller;
  }

  void AwaitWaiting(size_t wanted) {
    for (size_t waiting = SIZE_MAX; waiting != wanted; std::this_thread::yield())
      loop_.RunAndWait([&] { waiting = barrier_.waiting(); });
  }

  feedline::FakeClock clock_;
  feedline::EventLoop loop_{"barrier", clock_};
  BarrierService barrier_{loop_};
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Barrier::Stub> stub_;
  std::deque<Caller> callers_;
};

TEST_F(BarrierTest, TheLastToComeReleasesAll) {
  constexpr int kParties = 500;
  for (int i = 1; i < kParties; ++i) Wait("start", kParties);
  AwaitWaiting(kParties - 1);
  const Caller& last = Wait("start", kParties);
  for (const Caller& caller : callers_) EXPECT_TRUE(caller.status.get().ok());
  EXPECT_EQ(last.response.rank(), kParties - 1);
}

TEST_F(BarrierTest, OneThatLeftDoesNotCount) {
  Caller& impatient = Wait("start", 2);
  AwaitWaiting(1);
  impatient.context.TryCancel();
  AwaitWaiting(0);
  const Caller& alone = Wait("start", 2);
  AwaitWaiting(1);
  clock_.Advance(BarrierService::kPatience);
  EXPECT_EQ(alone.status.get().error_message(), "Only 1 of 2 came to 'start'.");
  EXPECT_EQ(impatient.status.get().error_code(), grpc::CANCELLED);
}

TEST_F(BarrierTest, ClosingReleasesThoseWhoWait) {
  const Caller& waiting = Wait("start", 2);
  AwaitWaiting(1);
  barrier_.service().Close();
  EXPECT_EQ(waiting.status.get().error_code(), grpc::CANCELLED);
  EXPECT_EQ(Wait("start", 1).status.get().error_code(), grpc::UNAVAILABLE);
}

TEST_F(BarrierTest, RefusesAnImpossibleGroup) {
  EXPECT_EQ(Wait("start", 0).status.get().error_code(), grpc::INVALID_ARGUMENT);
}

}  // namespace
}  // namespace example
