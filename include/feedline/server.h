#pragma once

#include <string>

#include "absl/status/status.h"

namespace grpc {
class ServerBuilder;
}  // namespace grpc

namespace feedline {

// Lets a Feedline server run on your program's own gRPC server.
//
// Create the Feedline server before BuildAndStart, start it after that, and destroy it after the
// gRPC server. Before Start and after Stop, its methods answer UNAVAILABLE. You provide TLS,
// message limits, health and reflection. Feedline's methods still admit only those whom its
// Security admits.
struct HostServer {
  // Feedline adds its services to this builder, and changes nothing else in it.
  grpc::ServerBuilder* builder = nullptr;
  // The pointer that you gave to AddListeningPort as `selected_port`. Start reads the port from it.
  const int* port = nullptr;
  // Whether to add the status and profiler services too. If a dispatcher and a worker share a
  // builder, only one of them may add those.
  bool serves_admin = true;
};

// The life cycle that every Feedline server shares. A server runs once: it starts, serves and
// stops.
//
// All methods are thread-safe and may be called in any order, any number of times, but not from one
// of the server's own threads. Destroying a server stops it.
//
// You may call them on the thread of Environment::loop. While a method waits there, it runs that
// EventLoop's callbacks, but your other libuv handles are not served.
class Server {
 public:
  Server() = default;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  virtual ~Server() = default;

  // Starts the server, and returns when it is ready. It binds a port, unless it runs on your gRPC
  // server. A second call returns the first one's result. Returns CANCELLED if Stop interrupts it,
  // and FAILED_PRECONDITION after Stop.
  virtual absl::Status Start() = 0;

  // Fails waiting calls with a code that clients retry, closes its own port and ends the threads.
  // Returns within a few seconds, whatever clients and pipelines are doing.
  virtual void Stop() = 0;

  // Waits until the server has stopped. Returns at once with Start's error if that failed, and with
  // FAILED_PRECONDITION if neither Start nor Stop has been called.
  virtual absl::Status Join() = 0;

  // The port that Start bound, or 0 if it has bound none.
  virtual int BoundPort() const = 0;

  // The bound address as "host:port", or an empty string if there is none.
  virtual std::string BoundAddress() const = 0;

  // Where the metrics and the page are served, as "http://host:port" or "https://host:port". Empty
  // without an http_port, and before Start.
  virtual std::string HttpUrl() const { return ""; }
};

}  // namespace feedline
