#pragma once

#include <memory>
#include <optional>

#include "feedline/clock.h"
#include "feedline/engine.h"
#include "feedline/event_loop.h"
#include "feedline/server.h"

namespace feedline {

// The resources that a program can give to a dispatcher or a worker that runs inside it. The server
// makes its own for whatever is left unset. docs/embedding.md has examples.
struct Environment {
  // The engine that runs the pipelines. If it is null, the server uses NewDefaultEngine(). A
  // dispatcher uses it to divide datasets.
  std::shared_ptr<Engine> engine;

  // The clock for heartbeats and time-outs. If it is null, the server uses the clock of `loop`, or
  // else the system's. It must outlive the server.
  Clock* clock = nullptr;

  // Runs the server's callbacks, in place of loop threads of its own. Several servers may share it.
  // It must keep running until the server has stopped.
  EventLoop* loop = nullptr;

  // Carries the server's calls, in place of a gRPC server and a port of its own.
  std::optional<HostServer> grpc;

  // How many workers divide memory_limit, and the machine's memory, among them.
  int workers_sharing_memory = 1;
};

}  // namespace feedline
