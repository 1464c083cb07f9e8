#pragma once

#include <string>

#include "absl/status/status.h"

namespace grpc {
class ServerBuilder;
}  // namespace grpc

namespace feedline {

// A program's own gRPC server, on which a Feedline server is a guest.
//
// Create the Feedline server before BuildAndStart, start it after that, and destroy it after the
// gRPC server. Outside Start and Stop, its methods answer UNAVAILABLE. TLS, message limits, health
// and reflection are the host's. Feedline's methods admit only those whom its Security does.
struct HostServer {
  // Gets the services, and is not changed in any other way.
  grpc::ServerBuilder* builder = nullptr;
  // What AddListeningPort got as `selected_port`. Start reads it.
  const int* port = nullptr;
  // Also adds the status and profiler services. If a dispatcher and a worker share a builder, only
  // one of them can.
  bool serves_admin = true;
};

// The life cycle that every Feedline server shares. A server runs once: it starts, serves and
// stops.
//
// All methods are thread-safe and may be called in any order, any number of times, but not from
// one of the server's own threads. Destroying a server stops it.
//
// They may be called on the thread of Environment::loop. One that waits there runs that EventLoop's
// callbacks meanwhile, but no other libuv handle's.
class Server {
 public:
  Server() = default;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  virtual ~Server() = default;

  // Binds the port, unless that is a host's, and returns when the server is ready. A second call
  // repeats the first one's result. Returns CANCELLED if Stop interrupts it, and
  // FAILED_PRECONDITION after Stop.
  virtual absl::Status Start() = 0;

  // Fails waiting calls with a code that clients retry, closes its own port and ends the threads.
  // Returns within a few seconds, whatever clients and pipelines are doing.
  virtual void Stop() = 0;

  // Waits until the server has stopped. Returns at once with Start's error if that failed, and with
  // FAILED_PRECONDITION if neither Start nor Stop has been called.
  virtual absl::Status Join() = 0;

  // The port that Start bound, or 0 if it has bound none.
  virtual int BoundPort() const = 0;

  // The same as "host:port", or empty.
  virtual std::string BoundAddress() const = 0;

  // Where the metrics and the page are served, as "http://host:port" or "https://host:port". Empty
  // without an http_port, and before Start.
  virtual std::string HttpUrl() const { return ""; }
};

}  // namespace feedline
