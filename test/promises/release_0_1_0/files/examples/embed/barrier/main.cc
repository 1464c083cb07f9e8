// A libuv program that lends its own loop to the service.

#include <grpcpp/grpcpp.h>
#include <uv.h>

#include <csignal>
#include <iostream>

#include "barrier/barrier.h"

namespace {

// Until SIGTERM.
bool Serve(uv_loop_t* uv, const char* address) {
  feedline::EventLoop loop(uv);
  example::BarrierService barrier(loop);

  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
  builder.RegisterService(barrier.service().grpc_service());
  const auto server = builder.BuildAndStart();
  if (server == nullptr) return false;
  std::cout << "Serving on port " << port << '\n' << std::flush;

  uv_run(uv, UV_RUN_DEFAULT);
  // Otherwise the server would wait for the callers that are waiting.
  barrier.service().Close();
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: barrier_server HOST:PORT\n";
    return 2;
  }
  uv_loop_t* uv = uv_default_loop();
  uv_signal_t terminate;
  uv_signal_init(uv, &terminate);
  uv_signal_start(&terminate, [](uv_signal_t* signal, int) { uv_stop(signal->loop); }, SIGTERM);

  const bool served = Serve(uv, argv[1]);

  uv_close(reinterpret_cast<uv_handle_t*>(&terminate), nullptr);
  uv_run(uv, UV_RUN_DEFAULT);
  return uv_loop_close(uv) == 0 && served ? 0 : 1;
}
