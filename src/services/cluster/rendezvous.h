#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "absl/strings/cord.h"
#include "cluster/methods.h"
#include "feedline/dispatcher.h"
#include "feedline/service.h"
#include "services/cluster/task_registry.h"
#include "services/journal/control_loop.h"

namespace feedline {

// Gives a cluster its id, and lets its tasks find each other. Used only on the control loop, once
// constructed.
class Rendezvous {
 public:
  // Its keys in the journal begin with this.
  static constexpr std::string_view kKeyPrefix = "cluster/";

  // Adds its methods to `service`. `saved` holds its own records.
  Rendezvous(ControlLoop& control, Service& service, const DispatcherConfig& config,
             const Records& saved);

  // Cancels the parked calls.
  void CancelWaits();

 private:
  using SpecCall = Call<wire::GetClusterSpecResponse>;

  struct Waiter {
    SpecCall call;
    EventLoop::Timer timeout;
  };
  // The calls that are waiting for each query, by id. Every query has at least one.
  using Waiters = std::map<TaskRegistry::Query, std::map<uint64_t, Waiter>>;

  void Identify(Service& service, const DispatcherConfig& config, const Records& saved);
  absl::StatusOr<wire::RegisterTaskResponse> Register(const wire::RegisterTaskRequest& request);
  void GetSpec(const wire::GetClusterSpecRequest& request, SpecCall call);
  void ReleaseSatisfied();
  void GiveUp(Waiters::iterator group, uint64_t id);
  void SendSpec(const TaskRegistry::Query& query, SpecCall call);

  ControlLoop& control_;
  TaskRegistry registry_;
  Waiters waiters_;
  size_t waiting_ = 0;
  uint64_t next_waiter_ = 0;
  // The last answer, until the registry changes.
  std::optional<TaskRegistry::Query> encoded_for_;
  absl::Cord encoded_;
};

}  // namespace feedline
