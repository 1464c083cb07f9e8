// What the release's C++ blocks leave to the reader. The tests put the blocks on the include path.
// It prints a line for each, and expects a dispatcher at localhost:5050 that has no worker.

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>
#include <uv.h>

#include <chrono>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "feedline/client.h"
#include "feedline/dispatcher.h"
#include "feedline/engine.h"
#include "feedline/event_loop.h"
#include "feedline/service.h"
#include "feedline/worker.h"

namespace {

constexpr const char* kDispatcher = "localhost:5050";

// Yields the dataset's description, once.
class MyPipeline : public feedline::Pipeline {
 public:
  explicit MyPipeline(std::string text) : text_(std::make_shared<std::string>(std::move(text))) {}

  absl::StatusOr<std::optional<feedline::Element>> Next() override {
    const auto text = std::move(text_);
    if (text == nullptr) return std::nullopt;
    return feedline::Element{.components = {{.dtype = feedline::dtypes::kUint8,
                                             .shape = {std::ssize(*text)},
                                             .data = {*text}}},
                             .owner = text};
  }

 private:
  std::shared_ptr<std::string> text_;
};

void Use(const absl::InlinedVector<int64_t, 4>& shape, const absl::Cord& data) {
  std::cout << "read " << shape.at(0) << " of " << data << '\n';
}

void ReadDigits() {
#include "clients-6.cc"
}

void ServeWithAnEngine() {
  const feedline::WorkerConfig config{.dispatcher_address = kDispatcher};
  const auto client = feedline::NewClient({.dispatcher_address = kDispatcher}).value();
#include "embedding-6.cc"
  std::cout << "engine " << worker.value()->Start() << ' ' << id.value() << '\n';
  client->Register(feedline::CustomDataset{"digits"}.ToGraph(), {}, "digits-train", {}).value();
  ReadDigits();
}

void ServeInProcess() {
#include "embedding-3.cc"
  std::cout << "in process " << status << ' ' << dispatcher->NumWorkers() << '\n';
}

void ServeOnAGrpcServer() {
  const auto credentials = grpc::InsecureServerCredentials();
  const auto deadline = std::chrono::system_clock::now() + std::chrono::minutes(1);
  feedline::Service mine;
  grpc::Service& my_service = *mine.grpc_service();
#include "embedding-4.cc"
  std::cout << "guest " << status << ' ' << (worker->BoundPort() == port) << '\n';
}

void ServeOnALibuvLoop() {
  uv_loop_t my_uv_loop;
  uv_loop_init(&my_uv_loop);
  uv_timer_t stopper;
  uv_timer_init(&my_uv_loop, &stopper);
  const auto stop = [](uv_timer_t* timer) {
    uv_stop(timer->loop);
    uv_close(reinterpret_cast<uv_handle_t*>(timer), nullptr);
  };
  uv_timer_start(&stopper, stop, 0, 0);
#include "embedding-5.cc"
  std::cout << "libuv " << status << ' ' << uv_loop_close(&my_uv_loop) << '\n';
}

void ServeOnTheReactor() {
  using WaitRequest = google::protobuf::StringValue;
  using WaitResponse = google::protobuf::Int32Value;
  std::vector<feedline::Call<WaitResponse>> waiting;
  feedline::EventLoop loop("barrier");
  grpc::ServerBuilder builder;
#include "embedding-7.cc"
  const auto server = builder.BuildAndStart();

  grpc::TemplatedGenericStub<WaitRequest, WaitResponse> stub(server->InProcessChannel({}));
  grpc::ClientContext context;
  const WaitRequest request;
  WaitResponse response;
  std::promise<bool> finished;
  stub.UnaryCall(&context, kWait.path, {}, &request, &response,
                 [&](const grpc::Status& status) { finished.set_value(status.ok()); });
  for (bool arrived = false; !arrived;) loop.RunAndWait([&] { arrived = !waiting.empty(); });
  WaitResponse answer;
  answer.set_value(7);
  loop.RunAndWait([&] { std::move(waiting.front()).Finish(answer); });
  const bool ok = finished.get_future().get();
  std::cout << "reactor " << ok << ' ' << response.value() << '\n';
}

}  // namespace

int main() {
  ServeWithAnEngine();
  ServeInProcess();
  ServeOnAGrpcServer();
  ServeOnALibuvLoop();
  ServeOnTheReactor();
}
