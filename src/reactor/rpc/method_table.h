#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <stop_token>
#include <string_view>
#include <vector>

#include "feedline/service.h"
#include "reactor/access/gate.h"
#include "reactor/rpc/served_method.h"

namespace grpc {
class ServerUnaryReactor;
}  // namespace grpc

namespace feedline {

class Entrance;
class ServerStream;

namespace grpc_internals {
struct RawHandler;
class RawService;
}  // namespace grpc_internals

// The implementation of a Service. It holds the methods, and decides which calls reach them. Set it
// up before the gRPC server is built. Open and Close are thread-safe.
class MethodTable {
 public:
  struct Rules {
    // No handler sees a call that it does not admit. Null on a bare Service, which admits all.
    std::shared_ptr<Gate> gate;
    // Whether a host's gRPC server accepts the connections, so that each call's connection must be
    // checked here.
    bool checks_connections = false;
    // Calls are refused until Open.
    bool starts_shut = false;
    // Methods whose paths begin with one of these are not served. The strings are in static
    // storage.
    std::vector<std::string_view> left_out;
  };

  static MethodTable& Of(Service& service) { return *service.table_; }
  static const MethodTable& Of(const Service& service) { return *service.table_; }

  MethodTable();
  ~MethodTable();

  // Before any method is added.
  void Follow(Rules rules);
  Gate& gate() const { return *rules_.gate; }
  const Credentials& credentials() const { return gate().credentials(); }
  // Before any call comes through `entrance`, which must outlive the last.
  void ReportCallersTo(Entrance* entrance) { entrance_ = entrance; }

  // As Service's Handle and TakeOver.
  void Add(internal::BoundMethod method);
  absl::Status Replace(grpc::Service& generated, internal::BoundMethod method);

  // From now on, calls are counted and timed in served().
  void MeasureCalls() { measures_ = true; }
  const std::deque<ServedMethod>& served() const { return served_; }

  grpc::Service* grpc_service();

  void Open();
  // As Service::Close.
  void Close();

 private:
  class RunningHandler;
  enum class State : uint8_t { kNotOpenYet, kOpen, kClosed };

  bool IsLeftOut(std::string_view path) const;
  grpc_internals::RawHandler Serve(internal::BoundMethod method);
  grpc::ServerUnaryReactor* BeginCall(ServedMethod& method, grpc::CallbackServerContext& context,
                                      const grpc::ByteBuffer& request, grpc::ByteBuffer& response);
  ServerStream* BeginStream(ServedMethod& method, grpc::CallbackServerContext& context);
  void AwaitRequest(const ServedMethod& method, const std::shared_ptr<ServerStream>& stream);

  const std::unique_ptr<grpc_internals::RawService> registration_;
  Rules rules_;
  Entrance* entrance_ = nullptr;
  std::deque<ServedMethod> served_;
  bool measures_ = false;

  std::atomic<State> state_ = State::kOpen;
  std::atomic<int> handlers_running_ = 0;
  std::stop_source closing_;
};

}  // namespace feedline
