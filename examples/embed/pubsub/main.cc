// Serves example.PubSub until SIGTERM.

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <csignal>
#include <iostream>
#include <string_view>

#include "pubsub/pubsub.h"

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: pubsub_server HOST:PORT\n";
    return 2;
  }
  // Before any thread starts, so that only sigwait gets it.
  sigset_t terminate;
  sigemptyset(&terminate);
  sigaddset(&terminate, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &terminate, nullptr);

  example::PubSubService pubsub;
  const std::string_view address = argv[1];
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(argv[1], grpc::InsecureServerCredentials(), &port);
  // A subscriber whose machine has gone closes no connection, and only a ping finds that out.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.RegisterService(pubsub.service().grpc_service());
  const auto server = builder.BuildAndStart();
  if (server == nullptr) return 1;
  std::cout << "listening on " << address.substr(0, address.rfind(':')) << ':' << port << '\n'
            << std::flush;

  int signal = 0;
  sigwait(&terminate, &signal);
  pubsub.Drain();
  server->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(10));
  return 0;
}
