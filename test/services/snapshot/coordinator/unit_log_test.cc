#include "services/snapshot/coordinator/unit_log.h"

#include "services/snapshot/coordinator/split_log.h"
#include "services/snapshot/memory_files.h"
#include "support/testing.h"
#include "units/wire_format.h"

namespace feedline::snapshot {
namespace {

// One stream, and a source of 100 positions that is dealt as one unit.
class UnitLogTest : public testing::Test {
 protected:
  void SetUp() override {
    *terms_.mutable_plan() = ToWire(UnitPlan{.inputs = {{.size = 100, .least_positions = 100}}});
    for (const std::string& folder : {layout_.base, layout_.Streams(), layout_.Chunks()})
      ASSERT_TRUE(IsOk(files_->MakeFolder(folder)));
    ASSERT_TRUE(IsOk(UnitLog::Create(*files_, layout_, terms_)));
    ASSERT_TRUE(IsOk(Restart()));
    ASSERT_TRUE(IsOk(log_->Assign(0, "owner")));
  }

  absl::Status Restart() {
    log_ = std::make_unique<UnitLog>(files_, layout_, terms_);
    return log_->Recover(Must(FindStreams(*files_, layout_)));
  }

  static wire::SnapshotLedgerRequest RequestOf(int64_t task_id) {
    wire::SnapshotLedgerRequest request;
    request.set_owner("owner");
    request.set_task_id(task_id);
    return request;
  }

  absl::StatusOr<wire::SnapshotLedgerResponse> Ask(const wire::SnapshotLedgerRequest& request) {
    FL_ASSIGN_OR_RETURN(const UnitLog::Answer answer, log_->Take(request, 1));
    FL_RETURN_IF_ERROR(log_->Store(answer.revision));
    return answer.response;
  }

  int64_t Announce() {
    wire::SnapshotLedgerRequest request = RequestOf(0);
    request.mutable_announce();
    return Must(Ask(request)).task_id();
  }

  absl::Status Start(int64_t task_id, int64_t worker_uid = 1, int64_t claimed_task = 0,
                     const Label& claimed = {}) {
    wire::SnapshotLedgerRequest request = RequestOf(task_id);
    request.mutable_start()->set_worker_uid(worker_uid);
    request.mutable_start()->mutable_claim()->set_task_id(claimed_task);
    PackRuns(claimed, *request.mutable_start()->mutable_claim()->mutable_runs());
    return Ask(request).status();
  }

  absl::StatusOr<Unit> FirstUnitOf(int64_t task_id) {
    wire::SnapshotLedgerRequest request = RequestOf(task_id);
    request.mutable_report()->set_sequence(1);
    request.mutable_report()->mutable_wish()->set_input(-1);
    FL_ASSIGN_OR_RETURN(const wire::SnapshotLedgerResponse response, Ask(request));
    return FromWire(response.units().unit());
  }

  const Layout layout_{"/snapshot"};
  const std::shared_ptr<MemoryFiles> files_ =
      std::make_shared<MemoryFiles>(std::make_shared<MemoryDisk>());
  wire::UnitTerms terms_;
  std::unique_ptr<UnitLog> log_;
};

TEST_F(UnitLogTest, TheNextTaskSkipsWhatTheLastCommitClaims) {
  const int64_t first = Announce();
  ASSERT_TRUE(IsOk(Start(first)));
  const int64_t unit = Must(FirstUnitOf(first)).id;
  ASSERT_TRUE(IsOk(Restart()));
  const int64_t second = Announce();
  ASSERT_TRUE(IsOk(Start(second, 2, first, {{unit, 0, 30, 7}})));
  EXPECT_TRUE(Fails(FirstUnitOf(first), Code::kOutOfRange, "another has taken its place"));
  const Unit again = Must(FirstUnitOf(second));
  EXPECT_EQ(again.skip.size(), 30);
  EXPECT_EQ(again.skip_checksum, 7);

  // The same request again, as after a lost reply, does not end the task that it began.
  ASSERT_TRUE(IsOk(Start(second, 2, first, {{unit, 0, 30, 7}})));
  wire::SnapshotStatus status;
  log_->Describe(status);
  EXPECT_EQ(status.units_redone(), 1);
  EXPECT_EQ(status.splits_dealt(), 100);
  EXPECT_TRUE(status.has_splits_committed());
  EXPECT_EQ(status.splits_committed(), 0);
  EXPECT_TRUE(Fails(log_->CheckWhole(), Code::kInternal, "records that none has saved"));
}

TEST_F(UnitLogTest, AWriterThatSleptThroughItsSuccessorsStartCannotEndIt) {
  const int64_t sleeper = Announce();
  const int64_t successor = Announce();
  ASSERT_TRUE(IsOk(Start(successor)));
  ASSERT_TRUE(IsOk(Restart()));
  EXPECT_TRUE(Fails(Start(sleeper), Code::kOutOfRange));
  EXPECT_EQ(Must(FirstUnitOf(successor)).end, 100);
  ASSERT_TRUE(IsOk(log_->Assign(0, "adopter")));
  EXPECT_TRUE(Fails(FirstUnitOf(successor), Code::kInternal, "no longer available"));
}

TEST_F(UnitLogTest, WorkersThatDieAtOneRecordFailTheSnapshotButRetriesDoNot) {
  const auto run_as = [this](int64_t worker_uid) {
    const int64_t task = Announce();
    FL_RETURN_IF_ERROR(Start(task, worker_uid));
    return FirstUnitOf(task).status();
  };
  for (const int64_t worker_uid : {1, 1, 1, 1, 1, 2, 3}) ASSERT_TRUE(IsOk(run_as(worker_uid)));
  EXPECT_TRUE(Fails(run_as(4), Code::kUnavailable));
  EXPECT_TRUE(Fails(log_->fault(), Code::kInternal, "3 workers in a row died in unit 1"));
}

TEST_F(UnitLogTest, OneWriteServesAllTheRequestsBeforeIt) {
  wire::SnapshotLedgerRequest request = RequestOf(0);
  request.mutable_announce();
  const int64_t early = Must(log_->Take(request, 1)).revision;
  const int64_t late = Must(log_->Take(request, 1)).revision;
  ASSERT_TRUE(IsOk(log_->Store(early)));
  files_->before_each = [](const std::string&) { return absl::DataLossError("broken"); };
  EXPECT_TRUE(IsOk(log_->Store(late)));
  EXPECT_TRUE(Fails(Ask(request), Code::kUnavailable, "broken"));
}

TEST_F(UnitLogTest, ADamagedOrMissingLedgerIsNeverTakenForANewOne) {
  ASSERT_TRUE(IsOk(Publish(*files_, layout_.Ledger(), "?", Durability::kSynced)));
  EXPECT_TRUE(Fails(Restart(), Code::kInternal, "Can't parse /snapshot/units/ledger"));
  ASSERT_TRUE(IsOk(files_->Remove(layout_.Ledger())));
  EXPECT_TRUE(Fails(Restart(), Code::kInternal, "/snapshot/units/ledger is missing"));
}

TEST_F(UnitLogTest, EachVersionRefusesTheFolderOfALaterOne) {
  SplitLog of_version_one(files_, layout_, {}, true);
  EXPECT_TRUE(Fails(of_version_one.Recover(Must(FindStreams(*files_, layout_))),
                    Code::kFailedPrecondition, "format version 2"));
  ASSERT_TRUE(IsOk(PublishRecord(*files_, layout_.Terms(), "\x08\x03")));
  EXPECT_TRUE(
      Fails(UnitLog::ReadTerms(*files_, layout_), Code::kFailedPrecondition, "format version 3"));
}

}  // namespace
}  // namespace feedline::snapshot
