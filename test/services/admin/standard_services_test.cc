#include <google/protobuf/descriptor.pb.h>

#include <csignal>
#include <future>
#include <thread>

#include "feedline/rpc_client.h"
#include "reactor/net/address.h"
#include "support/next_message.h"
#include "support/watched_cluster.h"

namespace feedline {
namespace {

using StandardServicesTest = WatchedClusterTest;
using Health = wire::HealthCheckResponse;

wire::HealthCheckRequest About(const std::string& service) {
  wire::HealthCheckRequest request;
  request.set_service(service);
  return request;
}

TEST_F(StandardServicesTest, HealthKnowsItsServices) {
  for (const char* name : {"", "ready", "tensorflow.data.DispatcherService"})
    EXPECT_EQ(Must(cluster_.client().Call(methods::kCheckHealth, About(name))).status(),
              Health::SERVING);
  EXPECT_TRUE(Fails(cluster_.client().Call(methods::kCheckHealth, About("tensorflow.data")),
                    Code::kNotFound));
}

TEST_F(StandardServicesTest, DrainingWorkerIsAliveButNotReady) {
  WorkerServer& worker = cluster_.AddWorker({.drain_timeout_ms = 1'000'000'000});
  // An element that nobody takes holds up the drain.
  FirstTaskOf(cluster_.Begin({.element_bytes = 1, .count = 5})).Next();
  TestClient client(worker.BoundAddress());
  const auto watch = OpenStream(client.channel(), methods::kWatchHealth, About("ready"), {});
  EXPECT_EQ(Must(NextOf(watch).get()).status(), Health::SERVING);

  const std::jthread draining([&worker] { worker.Drain(); });
  EXPECT_EQ(Must(AdvanceUntilReady(clock_, absl::Milliseconds(10), NextOf(watch))).status(),
            Health::NOT_SERVING);
  EXPECT_EQ(Must(client.Call(methods::kCheckHealth, About(""))).status(), Health::SERVING);
  worker.Stop();
  EXPECT_TRUE(Fails(NextOf(watch).get(), Code::kUnavailable));
}

TEST_F(StandardServicesTest, ReflectionDescribesMethodsUnderTensorFlowsNames) {
  const auto stream = OpenStream(cluster_.client().channel(), methods::kReflect);
  const auto ask = [&stream](const std::string& symbol) {
    wire::ReflectionRequest request;
    request.set_file_containing_symbol(symbol);
    stream.requests.Write(request);
    return NextOf(stream.responses).get();
  };
  google::protobuf::FileDescriptorProto file;
  ASSERT_TRUE(file.ParseFromString(Must(ask("tensorflow.data.DispatcherService.GetSplit"))
                                       .file_descriptor_response()
                                       .file_descriptor_proto(0)));
  EXPECT_EQ(file.package(), "tensorflow.data");
  EXPECT_EQ(Must(ask("feedline.stored.Record")).error_response().error_code(), 5);
  EXPECT_TRUE(Fails(ask(std::string(5000, 'x')), Code::kInvalidArgument));
}

TEST_F(StandardServicesTest, HttpPortLeavesSignalsAloneAndIsNotShared) {
  const auto before = std::signal(SIGPIPE, SIG_DFL);
  const std::string url = cluster_.AddWorker({.http_port = 0}).HttpUrl();
  EXPECT_EQ(std::signal(SIGPIPE, before), SIG_DFL);
  EXPECT_THAT(url, testing::StartsWith("http://127.0.0.1:"));
  EXPECT_EQ(cluster_.dispatcher().HttpUrl(), "");

  const int port = Must(HostPort::Parse(url.substr(7))).port;
  EXPECT_THAT(Must(NewDispatcherServer({.http_port = port}))->Start().message(),
              testing::HasSubstr(absl::StrCat("http_port is ", port)));
}

}  // namespace
}  // namespace feedline
