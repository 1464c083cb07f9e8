#include <iostream>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "roles.h"

ABSL_FLAG(std::string, serve, "", "Serve on this API until killed: callback or synchronous");
ABSL_FLAG(std::string, address, "", "Without --serve, the server to load");
ABSL_FLAG(int, subscribers, 1, "How many streams to open");
ABSL_FLAG(int, event_bytes, 100, "The size of an event's body");
ABSL_FLAG(int, burst, 1, "How many events to publish before waiting for their delivery");
ABSL_FLAG(absl::Duration, duration, absl::Seconds(3), "How long to measure");

namespace {

int Serve(const std::unique_ptr<grpc::Service>& service) {
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(service.get());
  const auto server = builder.BuildAndStart();
  if (server == nullptr) return 1;
  std::cout << "listening on 127.0.0.1:" << port << '\n' << std::flush;
  server->Wait();
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  const std::string api = absl::GetFlag(FLAGS_serve);
  if (api == "callback") return Serve(pubsub_bench::NewCallbackService());
  if (api == "synchronous") return Serve(pubsub_bench::NewSynchronousService());
  const absl::Status status = pubsub_bench::RunLoad({
      .address = absl::GetFlag(FLAGS_address),
      .subscribers = absl::GetFlag(FLAGS_subscribers),
      .event_bytes = absl::GetFlag(FLAGS_event_bytes),
      .burst = absl::GetFlag(FLAGS_burst),
      .duration = absl::GetFlag(FLAGS_duration),
  });
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
