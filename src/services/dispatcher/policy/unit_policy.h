#pragma once

#include "services/dispatcher/policy/epoch_units.h"

namespace feedline {

// The base of the policies whose epochs may have units.
class UnitPolicy : public EpochPolicy {
 public:
  using EpochPolicy::EpochPolicy;

  absl::Status failure() const override { return units_.failure(); }

  void OnTaskFinished(const TaskView& task, absl::Time /*now*/) override {
    units_.Release(task.id);
  }
  void OnTaskErased(const TaskView& task, absl::Time now) override {
    units_.Revoke(task, /*crashed=*/false, now);
  }
  void OnClosed() override { units_.Close(); }

  std::optional<int64_t> OnClientHeartbeat(const wire::ClientHeartbeatRequest& request,
                                           absl::Time /*now*/) override {
    units_.OnClientHeartbeat(request);
    return std::nullopt;
  }
  void OnClientLeft(int64_t client_id) override { units_.OnClientLeft(client_id); }
  void DescribeToClient(int64_t client_id, wire::ClientHeartbeatResponse& response) const override {
    units_.DescribeToClient(client_id, response);
  }

  UnitService* units() override { return epoch_.record.has_units() ? &units_ : nullptr; }

 protected:
  EpochUnits units_{epoch_, context_};
};

}  // namespace feedline
