#pragma once

#include <functional>
#include <list>
#include <string>

#include "absl/status/status.h"
#include "feedline/event_loop.h"
#include "feedline/service.h"
#include "feedline/wire/standard.pb.h"

namespace feedline {

// Serves gRPC's health protocol. The service "" is liveness, and "ready" or any served one is
// readiness. Answers come from the loop, so a loop that hangs fails the probe.
class Health {
 public:
  static constexpr absl::Duration kWatchInterval = absl::Milliseconds(250);

  // `readiness` runs on `loop`.
  Health(Service& service, EventLoop& loop, std::function<absl::Status()> readiness);

  // Ends the watches, and reports NOT_SERVING from now on. On the loop.
  void Close();

 private:
  using Answer = wire::HealthCheckResponse::ServingStatus;

  struct Watch {
    StreamingCall<wire::HealthCheckResponse> call;
    std::string service;
    Answer told = wire::HealthCheckResponse::UNKNOWN;
  };

  Answer Check(const std::string& name) const;
  void BeginWatch(Watch watch);
  void Tell(Watch& watch) const;
  void Poll();

  const Service& service_;
  EventLoop& loop_;
  const std::function<absl::Status()> readiness_;
  std::list<Watch> watches_;
  bool polling_ = false;
  bool closed_ = false;
};

}  // namespace feedline
