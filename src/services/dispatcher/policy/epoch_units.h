#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "services/dispatcher/policy/claim_book.h"
#include "services/dispatcher/policy/epoch_policy.h"
#include "units/ledger.h"

namespace feedline {

// Keeps an epoch's ledgers, and stores their changes. A dynamically sharded epoch has one ledger,
// as shard 0. A statically sharded epoch has one for each shard. If a task is revoked, the records
// that it has not delivered are dealt again, once the readers have said which ones they took.
class EpochUnits final : public UnitService {
 public:
  // How long to wait for a silent reader's claim. After that, the records that it may have taken
  // can go to other readers.
  static constexpr absl::Duration kClaimPatience = absl::Seconds(10);

  EpochUnits(EpochView& epoch, StateContext& context);

  // Null once the epoch has closed, and until a static shard's first task has sent its plan.
  const UnitLedger* LedgerOf(int64_t shard) const;
  bool has_dealt_to(int64_t task_id) const;
  const absl::Status& failure() const { return failure_; }
  const wire::UnitCounts& counts() const { return counts_; }

  // Call it when a task is gone, and readers may have taken records that it did not report.
  void Revoke(const TaskView& task, bool crashed, absl::Time now);
  // Call it when all that a task made has been delivered and reported, so that no claim is needed.
  void Release(int64_t task_id);
  void Close();

  void OnClientHeartbeat(const wire::ClientHeartbeatRequest& request);
  void OnClientLeft(int64_t client_id) { claims_.RemoveReader(client_id); }
  void DescribeToClient(int64_t client_id, wire::ClientHeartbeatResponse& response) const {
    claims_.Describe(client_id, response);
  }

  absl::StatusOr<wire::UnitReply> OnReport(const TaskView& task, const wire::UnitReport& report,
                                           absl::Time now) override;
  void Resume(const TakenRecords& taken) override;
  absl::Status OnClaim(int64_t client_id, const wire::RecordClaim& claim) override;
  bool LeftRecords(const TaskView& task) const override;
  bool Review(absl::Time now) override;
  bool Restore(const stored::UnitRecord& record) override;
  bool OnRestored(absl::Time now) override;

 private:
  struct Shard {
    Shard(int64_t shard_index, wire::UnitTerms terms)
        : index(shard_index), ledger(std::move(terms)) {}

    const int64_t index;
    UnitLedger ledger;
    // The part of the ledger's counts that has already been added to the epoch's and the
    // dispatcher's totals.
    wire::UnitCounts accounted;
  };

  bool is_dynamic() const { return epoch_.record.units().has_plan(); }
  Shard& Open(int64_t index, const wire::UnitPlan& plan);
  Shard* ShardOfTask(int64_t task_id) const;
  void Store(int64_t shard, const std::string& key, const UnitLedger::Fill* fill);
  // Call it after each change to a ledger. What the change has cost is also added to `loss`.
  void Account(Shard& shard, wire::WorkerLoss* loss = nullptr);

  EpochView& epoch_;
  StateContext& context_;
  std::map<int64_t, Shard> shards_;
  std::map<int64_t, Shard*> shards_by_task_;
  // For each revoked task, the record of what its worker's failure has cost.
  std::map<int64_t, std::shared_ptr<wire::WorkerLoss>> losses_by_task_;
  ClaimBook claims_;
  // A ledger's records wait here until its plan has been restored too.
  std::vector<stored::UnitRecord> restoring_;
  wire::UnitCounts counts_;
  absl::Status failure_;
  bool failure_announced_ = false;
  bool closed_ = false;
};

}  // namespace feedline
