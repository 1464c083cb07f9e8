#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <stop_token>
#include <string_view>
#include <vector>

#include "feedline/service.h"
#include "reactor/access/gate.h"
#include "reactor/rpc/served_method.h"

namespace feedline {

class Entrance;

// The inside of a Service: its methods, and which calls get to them. Set it up before the gRPC
// server is built. Open and Close are thread-safe.
class MethodTable {
 public:
  struct Rules {
    // No handler sees a call that it does not admit. Null on a bare Service, which admits all.
    std::shared_ptr<Gate> gate;
    // Another's server accepts the connections, so each call's is checked here.
    bool checks_connections = false;
    // Calls are refused until Open.
    bool starts_shut = false;
    // Methods whose paths begin so are not served. In static storage.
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

  void AddUnary(const char* path, size_t max_request_bytes, MessageTypes types,
                Service::BytesHandler handler);
  void AddStream(const char* path, std::function<void(Stream, PeerLookup)> handler,
                 MessageTypes types);

  // From now on, calls are counted and timed in served().
  void MeasureCalls() { measures_ = true; }
  const std::deque<ServedMethod>& served() const { return served_; }

  grpc::Service* grpc_service();

  void Open();
  // As Service::Close.
  void Close();

 private:
  class Registration;
  class RunningHandler;
  enum class State : uint8_t { kNotOpenYet, kOpen, kClosed };

  bool IsLeftOut(std::string_view path) const;

  const std::unique_ptr<Registration> registration_;
  Rules rules_;
  Entrance* entrance_ = nullptr;
  std::deque<ServedMethod> served_;
  bool measures_ = false;

  std::atomic<State> state_ = State::kOpen;
  std::atomic<int> handlers_running_ = 0;
  std::stop_source closing_;
};

}  // namespace feedline
