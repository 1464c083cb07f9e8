#include <csignal>
#include <iostream>

#include "absl/strings/numbers.h"
#include "catalog/catalog_server.h"

int main(int argc, char** argv) {
  int port = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[1], &port)) {
    std::cerr << "Usage: catalog_server PORT DISPATCHER_ADDRESS\n";
    return 2;
  }
  // Signals are the program's. Threads inherit this mask, so it comes before any of them.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  example::CatalogServer server;
  if (const absl::Status started = server.Start(port, argv[2]); !started.ok()) {
    std::cerr << started << '\n';
    return 1;
  }
  std::cout << "Serving on 127.0.0.1:" << server.port() << '\n' << std::flush;
  int received = 0;
  return sigwait(&signals, &received);
}
