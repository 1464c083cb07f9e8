#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "feedline/event_loop.h"
#include "feedline/mutex.h"
#include "feedline/server.h"
#include "feedline/service.h"
#include "reactor/access/entrance.h"
#include "reactor/net/address.h"

namespace grpc {
class Server;
}  // namespace grpc

namespace feedline {

// Implements Server around a gRPC server, its own or a host's. A subclass adds its methods to
// service() in its constructor, fills in the hooks, and calls Stop in its destructor.
//
// The hooks run one at a time, and never on a loop's thread. BeforeClose and AfterClose
// run exactly once, even if Start failed or was never called.
class ServerBase : public virtual Server {
 public:
  struct Options {
    Credentials credentials;
    std::optional<HostServer> host;
    // Prefixes of the paths that are left to the host, if the server runs on a host's gRPC server.
    std::vector<std::string_view> left_to_host;
    // A host's loop, on which the server's callbacks run.
    EventLoop* loop = nullptr;
    // As Gate's `inherits`.
    bool inherits_allow_from = false;
  };

  absl::Status Start() final;
  void Stop() final;
  absl::Status Join() final;
  int BoundPort() const final;
  std::string BoundAddress() const final;

 protected:
  explicit ServerBase(Options options);
  ~ServerBase() override;

  Service& service() { return service_; }
  Gate& gate() const;

  // Begins to stop the server without waiting. The server's own threads use it, since they must not
  // wait for Stop.
  void StopSoon();

  // Runs `wait`, which may wait for the server's callbacks, even if this is the thread of a host's
  // loop.
  void Await(absl::FunctionRef<void()> wait);

  // Signalled as Stop begins.
  std::stop_token stop_token() const { return stop_.get_token(); }

  // Says where to listen. It may block, and must return soon after `stop` is signalled.
  virtual absl::StatusOr<HostPort> ChooseAddress(const std::stop_token& stop) = 0;

  // The ports to try if the chosen one is taken, in rising order.
  virtual std::vector<int> OtherPorts() const { return {}; }

  // Completes the start, while calls are already arriving. It may block, and must return soon after
  // `stop` is signalled.
  virtual absl::Status AfterListen(const std::stop_token& /*stop*/) { return absl::OkStatus(); }

  // Refuses new work and answers parked calls. Those that remain are cancelled within a second.
  virtual void BeforeClose() = 0;

  // No handler runs any more: stops the loops and pools.
  virtual void AfterClose() = 0;

 private:
  enum class Phase : uint8_t { kNew, kStarting, kServing, kStopping, kStopped };

  absl::Status StartOnce();
  void StopOnce();
  absl::Status AwaitEnd();
  absl::Status Launch();
  absl::Status ListenOnAnyPort(const HostPort& address);
  absl::Status JoinHost(HostPort address);
  absl::Status Listen(HostPort address);
  void Close();
  void WaitOutTransition(MutexLock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Null unless the server is a guest on a host's gRPC server, or on its loop.
  const int* const host_port_;
  const std::unique_ptr<EventLoop> host_loop_;
  Service service_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Entrance> entrance_;
  std::stop_source stop_;

  mutable Mutex mutex_;
  std::condition_variable phase_changed_;
  Phase phase_ ABSL_GUARDED_BY(mutex_) = Phase::kNew;
  // Not OK if Start failed by itself, without being interrupted.
  absl::Status start_error_ ABSL_GUARDED_BY(mutex_);
  HostPort bound_ ABSL_GUARDED_BY(mutex_);
  std::thread stopper_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
