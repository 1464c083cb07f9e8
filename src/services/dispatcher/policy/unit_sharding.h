#pragma once

#include <memory>

#include "services/dispatcher/policy/claim_book.h"
#include "services/dispatcher/policy/epoch_policy.h"
#include "units/ledger.h"

namespace feedline {

// Dynamic sharding on Feedline's workers. They take units as they need them, and whatever one has
// not delivered is dealt again, once the readers have said what they took from it.
class UnitSharding : public EpochPolicy, public UnitService {
 public:
  // How long a reader may be silent before the others get what it may have taken.
  static constexpr absl::Duration kClaimPatience = absl::Seconds(10);

  using EpochPolicy::EpochPolicy;

  bool RunsOn(const Worker& worker) const override { return worker.record.is_feedline(); }
  absl::Status failure() const override;

  TaskFate OnTaskInterrupted(const TaskView& task, Interruption cause, absl::Time now) override;
  NextStep OnIdle() override;
  bool WantsExtraTaskOn(const Worker& worker) override;
  std::optional<TaskFate> OnTaskUnread(const TaskView& task, absl::Time now) override;
  void OnTaskFinished(const TaskView& task, bool reported, absl::Time now) override;
  void OnTaskErased(const TaskView& task, absl::Time now) override;
  void OnClosed() override;

  bool IsNearEnd() const override { return epoch_.record.some_task_ended(); }
  bool MayBeginAgain() const override { return false; }

  std::optional<int64_t> OnClientHeartbeat(const wire::ClientHeartbeatRequest& request,
                                           absl::Time now) override;
  void OnClientLeft(int64_t client_id) override { claims_.RemoveReader(client_id); }

  void DescribeTask(const TaskView& task, wire::TaskDef& definition) const override;
  void DescribeJob(Survey::Job& job) const override;
  void DescribeToClient(int64_t client_id, wire::ClientHeartbeatResponse& response) const override {
    claims_.Describe(client_id, response);
  }

  UnitService* units() override { return this; }

 private:
  absl::StatusOr<wire::UnitReply> OnReport(const TaskView& task, const wire::UnitReport& report,
                                           absl::Time now) override;
  absl::Status OnClaim(int64_t client_id, const wire::RecordClaim& claim) override;
  bool Review(absl::Time now) override;
  bool Restore(const stored::UnitRecord& record) override;
  bool OnRestored(absl::Time now) override;

  void Revoke(const TaskView& task, bool crashed, absl::Time now);
  void Release(int64_t task_id);
  void Store(const std::string& key, const UnitLedger::Fill* fill);
  // Call it after each change to the ledger.
  void Account();

  // This is null once the epoch has finished, and then none of its tasks is unfinished.
  std::unique_ptr<UnitLedger> ledger_ =
      epoch_.finished() ? nullptr : std::make_unique<UnitLedger>(epoch_.record.units());
  ClaimBook claims_{epoch_.id(), context_.changes};
  // What the dispatcher's totals include of the ledger's counts.
  wire::UnitCounts accounted_;
  bool failure_announced_ = false;
  absl::Time first_task_ended_ = absl::InfiniteFuture();
};

}  // namespace feedline
