// The whole path of an element on real threads and without gRPC, so that ThreadSanitizer can check
// it: the producer, the stream server, both transports, the reader's links and its inbox.

#include <future>
#include <memory>
#include <vector>

#include "client/epoch/task_set.h"
#include "engine/synthetic/synthetic_engine.h"
#include "services/worker/production/producer.h"
#include "services/worker/streams/first_come_stream_server.h"
#include "support/testing.h"

namespace feedline {
namespace {

// Hands each message over on the thread that writes or reads it.
template <typename Incoming, typename Outgoing>
class QueueConnection final : public Connection<Incoming, Outgoing> {
 public:
  QueueConnection(std::shared_ptr<BoundedQueue<Incoming>> incoming,
                  std::shared_ptr<BoundedQueue<Outgoing>> outgoing)
      : incoming_(std::move(incoming)), outgoing_(std::move(outgoing)) {}
  ~QueueConnection() override { End(absl::CancelledError()); }

  void Read(Connection<Incoming, Outgoing>::OnMessage on_message) override {
    incoming_->Pop({}, std::move(on_message));
  }
  void Write(Outgoing message, Callback on_sent) override {
    outgoing_->Push(std::move(message), 0);
    if (on_sent != nullptr) std::move(on_sent)();
  }
  void End(const absl::Status& status) override {
    outgoing_->Close(status.ok() ? absl::OutOfRangeError("") : status);
  }

 private:
  const std::shared_ptr<BoundedQueue<Incoming>> incoming_;
  const std::shared_ptr<BoundedQueue<Outgoing>> outgoing_;
};

class ElementPathTest : public testing::TestWithParam<const char*> {
 protected:
  ~ElementPathTest() override {
    producer_->Cancel(absl::CancelledError());
    server_->Cancel(absl::CancelledError());
    runtime_->pool.Stop(absl::InfiniteDuration());
    runtime_->loops.Stop();
  }

  void Serve(const SyntheticDataset& dataset) {
    const auto open = [dataset](const std::stop_token&) -> absl::StatusOr<OpenPipeline> {
      return OpenPipeline{Must(SyntheticEngine().Build({.graph = dataset.ToGraph()}))};
    };
    producer_ = std::make_shared<Producer>(runtime_, Producer::Options{open});
    server_ = std::make_shared<FirstComeStreamServer>(
        TaskContext{{runtime_, &runtime_->loops.control()}, runtime_->budget, producer_}, [] {});
  }

  std::unique_ptr<ConnectionToWorker> Dial() {
    const auto requests = std::make_shared<BoundedQueue<wire::StreamRequest>>(SIZE_MAX, [] {});
    const auto responses = std::make_shared<BoundedQueue<wire::StreamResponse>>(SIZE_MAX, [] {});
    const auto stream = std::make_shared<ReaderStream>(
        ReaderStream::Worker{1, &SystemClock(), {runtime_, &runtime_->pool}, runtime_->budget},
        std::make_unique<QueueConnection<wire::StreamRequest, wire::StreamResponse>>(requests,
                                                                                     responses));
    stream->Listen([this, stream](absl::StatusOr<wire::StreamRequest> open) {
      if (open.ok()) server_->Accept(stream, *std::move(open));
    });
    return std::make_unique<QueueConnection<wire::StreamResponse, wire::StreamRequest>>(responses,
                                                                                        requests);
  }

  // Reads as a trainer would, until the task ends.
  std::vector<int64_t> ReadToTheEnd() {
    const auto client = Must(ClientRuntime::Create(
        {"127.0.0.1:1"}, {.dial = [this](const std::string&, const Channel&) { return Dial(); }}));
    Inbox inbox(SystemClock());
    const ReaderContext context{*client, inbox, {.any_worker = true, .transport = GetParam()}};
    std::unique_ptr<TaskSet> tasks;
    client->loop()->RunAndWait([&] {
      wire::ClientHeartbeatResponse news;
      news.add_task_info()->set_worker_address("127.0.0.1:1");
      tasks = MakeFirstComeTasks(context, [&inbox] { inbox.Finish(absl::OkStatus()); });
      tasks->Update(news);
    });
    std::vector<int64_t> numbers;
    for (Tensors element; Must(inbox.Take(element, absl::Minutes(1))) == Reader::Step::kElement;)
      std::string(element[0].data)
          .copy(reinterpret_cast<char*>(&numbers.emplace_back()), sizeof(int64_t));
    client->loop()->RunAndWait([&tasks] { tasks.reset(); });
    return numbers;
  }

  const std::shared_ptr<WorkerRuntime> runtime_ = std::make_shared<WorkerRuntime>(
      WorkerRuntime::Options{.memory_limit = 64 << 20, .dispatcher_address = {"127.0.0.1", 1}});
  std::shared_ptr<Producer> producer_;
  std::shared_ptr<FirstComeStreamServer> server_;
};
INSTANTIATE_TEST_SUITE_P(Transports, ElementPathTest, testing::Values("stream", "shm"));

TEST_P(ElementPathTest, ThreeReadersDivideSmallElements) {
  Serve({.element_bytes = 3000, .count = 3000});
  std::vector<std::future<std::vector<int64_t>>> readers(3);
  for (auto& reader : readers)
    reader = std::async(std::launch::async, [this] { return ReadToTheEnd(); });
  std::vector<int64_t> seen;
  for (auto& reader : readers) std::ranges::copy(reader.get(), std::back_inserter(seen));
  EXPECT_EQ(Sorted(seen), UpTo(3000));
}

// Frames of this size are sent from the pool.
TEST_P(ElementPathTest, LargeElementsKeepTheirOrder) {
  Serve({.element_bytes = 1'500'000, .count = 30});
  EXPECT_EQ(ReadToTheEnd(), UpTo(30));
}

}  // namespace
}  // namespace feedline
