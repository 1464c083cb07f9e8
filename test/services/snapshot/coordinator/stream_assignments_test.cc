#include "services/snapshot/coordinator/stream_assignments.h"

#include "support/testing.h"

namespace feedline::snapshot {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class AssignmentsTest : public testing::Test {
 protected:
  using Kind = StreamAssignments::Order::Kind;

  void Open(const std::string& path, const std::vector<FoundStream>& streams = {},
            absl::Time patient_until = absl::InfinitePast()) {
    wire::SnapshotTaskDef definition;
    definition.set_base_path(path);
    assignments_.Open(definition, streams, patient_until);
  }

  static wire::SnapshotTaskProgress Report(const std::string& path, int64_t stream,
                                           bool completed = false) {
    wire::SnapshotTaskProgress report;
    report.mutable_snapshot_task()->set_base_path(path);
    report.mutable_snapshot_task()->set_stream_index(stream);
    report.set_completed(completed);
    return report;
  }

  // The worker's streams, as "path/stream owner".
  std::vector<std::string> Beat(const std::string& address,
                                std::vector<wire::SnapshotTaskProgress> reports = {}) {
    const StreamAssignments::Heartbeat worker{address, !stock_.contains(address), true,
                                              std::move(reports)};
    assignments_.Tick(now_);
    Must(assignments_.Hear(worker, now_));
    for (const StreamAssignments::Order& order : assignments_.TakeOrders()) {
      if (order.kind == Kind::kAssign) {
        assignments_.OnAssigned(order.path, order.stream, order.owner);
      } else {
        endings_.emplace(order.path, order.failure);
      }
    }
    std::vector<std::string> streams;
    for (const wire::SnapshotTaskDef& task : assignments_.TasksOf(worker))
      streams.push_back(
          absl::StrCat(task.base_path(), "/", task.stream_index(), " ", task.owner()));
    return streams;
  }

  absl::Time now_;
  std::set<std::string> dead_;
  std::set<std::string> stock_ = {"stock"};
  std::map<std::string, absl::Status> endings_;
  StreamAssignments assignments_{
      2, [this](const std::string& address) { return dead_.contains(address); }};
};

TEST_F(AssignmentsTest, AWorkerGetsOneStreamAtATimeFromTheNeediestSnapshotUpToItsLimit) {
  for (const char* path : {"p", "q", "r"}) Open(path);
  EXPECT_THAT(Beat("a"), ElementsAre("p/0 a"));
  EXPECT_THAT(Beat("a"), ElementsAre("p/0 a", "q/0 a"));
  EXPECT_THAT(Beat("a"), ElementsAre("p/0 a", "q/0 a"));
  EXPECT_THAT(Beat("b"), ElementsAre("r/0 b"));
  EXPECT_THAT(Beat("a", {Report("p", 0, true)}), ElementsAre("q/0 a", "r/1 a"));
  EXPECT_TRUE(IsOk(endings_.at("p")));
}

TEST_F(AssignmentsTest, SnapshotIsStuckWithoutAWorkerAndWhileAStreamStandsStill) {
  Open("p");
  assignments_.Tick(now_);
  EXPECT_FALSE(assignments_.Describe("p", now_ += absl::Seconds(14)).stuck());
  EXPECT_TRUE(assignments_.Describe("p", now_ += absl::Seconds(1)).stuck());
  Beat("a");
  wire::SnapshotTaskProgress report = Report("p", 0);
  report.set_still_ms(14'000);
  Beat("a", {report});
  EXPECT_FALSE(assignments_.Describe("p", now_).stuck());
  const wire::SnapshotStatus still = assignments_.Describe("p", now_ += absl::Seconds(1));
  EXPECT_TRUE(still.stuck());
  EXPECT_THAT(still.note(), testing::HasSubstr("on worker a has had no element for 15s"));
  report.set_still_ms(0);
  Beat("a", {report});
  EXPECT_FALSE(assignments_.Describe("p", now_).stuck());
}

TEST_F(AssignmentsTest, NoStreamOpensOnceOneIsDoneAndTheLastEndsTheSnapshot) {
  Open("p");
  Beat("a");
  Beat("b");
  EXPECT_THAT(Beat("a", {Report("p", 0, true)}), IsEmpty());
  EXPECT_THAT(Beat("c"), IsEmpty());
  EXPECT_THAT(endings_, IsEmpty());
  Beat("b", {Report("p", 1, true)});
  EXPECT_TRUE(IsOk(endings_.at("p")));
}

TEST_F(AssignmentsTest, AFailureWithdrawsEveryStreamAndFreesTheSlots) {
  for (const char* path : {"p", "q", "r"}) Open(path, {{0, "b"}});
  Beat("a");
  Beat("a");
  wire::SnapshotTaskProgress failure = Report("p", 0);
  failure.mutable_status()->set_code(wire::SnapshotError::DATA_LOSS);
  failure.mutable_status()->set_message("bad record");
  Beat("b", {failure});
  EXPECT_TRUE(Fails(endings_.at("p"), Code::kDataLoss, "Worker b failed on stream 0: bad record"));
  EXPECT_THAT(Beat("a", {Report("p", 1)}), ElementsAre("q/1 a", "r/1 a"));
}

TEST_F(AssignmentsTest, OnlyAFeedlineWorkerThatHasFinishedAdopts) {
  Open("p");
  for (const char* worker : {"a", "b", "stock"}) Beat(worker);
  dead_ = {"a"};
  EXPECT_THAT(Beat("b"), ElementsAre("p/1 b"));
  Beat("stock", {Report("p", 2, true)});
  EXPECT_THAT(Beat("stock"), IsEmpty());
  EXPECT_THAT(assignments_.Describe("p", now_).note(),
              testing::HasSubstr("Stream 0 has lost its worker"));
  Beat("b", {Report("p", 1, true)});
  EXPECT_THAT(Beat("b"), ElementsAre("p/0 b#0"));

  dead_ = {};
  EXPECT_THAT(Beat("a", {Report("p", 0, true)}), IsEmpty());
  EXPECT_THAT(endings_, IsEmpty());
  Beat("b", {Report("p", 0, true)});
  EXPECT_TRUE(IsOk(endings_.at("p")));
}

TEST_F(AssignmentsTest, AnAdoptionOutlivesARestartButNotAChangeToTensorFlowsWorker) {
  Open("p", {{0, "b#0"}, {1, "b", /*done=*/true}});
  EXPECT_THAT(Beat("b"), ElementsAre("p/0 b#0"));
  stock_.insert("b");
  EXPECT_THAT(Beat("b"), IsEmpty());
  EXPECT_THAT(Beat("c"), ElementsAre("p/0 c#0"));
}

TEST_F(AssignmentsTest, TensorFlowsWorkersWriteNoUnits) {
  wire::SnapshotTaskDef definition;
  definition.set_base_path("p");
  definition.set_has_units(true);
  assignments_.Open(definition, {}, absl::InfinitePast());
  EXPECT_THAT(Beat("stock"), IsEmpty());
  EXPECT_THAT(assignments_.AwaitingFeedlineWorkers(), ElementsAre("p"));
  EXPECT_THAT(Beat("a"), ElementsAre("p/0 a"));
  EXPECT_THAT(assignments_.AwaitingFeedlineWorkers(), IsEmpty());
  stock_.insert("a");
  EXPECT_THAT(Beat("a"), IsEmpty());
  EXPECT_THAT(Beat("b"), ElementsAre("p/0 b#0"));
}

TEST_F(AssignmentsTest, AnotherDispatchersWorkerHasTimeToShowItself) {
  dead_ = {"stock"};
  Open("p", {{0, "stock"}, {1, "a", /*done=*/true}}, now_ + absl::Seconds(90));
  EXPECT_THAT(Beat("a"), IsEmpty());
  now_ += absl::Seconds(90);
  EXPECT_THAT(Beat("a"), ElementsAre("p/0 a#0"));
}

TEST_F(AssignmentsTest, AStreamThatKillsEveryWorkerFailsUnlessItAdvances) {
  Open("p");
  const auto live_and_die = [this](int number, int64_t elements) {
    const std::string worker = absl::StrCat("w", number);
    Beat(worker);
    wire::SnapshotTaskProgress report = Report("p", 0);
    report.set_elements(elements);
    Beat(worker, {report});
    dead_.insert(worker);
  };
  for (int i = 1; i <= 20; ++i) live_and_die(i, i);
  for (int i = 1; i <= StreamAssignments::kMostFruitlessAdoptions; ++i) live_and_die(20 + i, 20);
  EXPECT_THAT(endings_, IsEmpty());
  EXPECT_THAT(Beat("spared"), IsEmpty());
  EXPECT_TRUE(Fails(endings_.at("p"), Code::kFailedPrecondition, "6 workers in a row died"));
}

TEST_F(AssignmentsTest, WritersGoOnWhileTheFolderIsRead) {
  assignments_.Suspend("p");
  EXPECT_THAT(Beat("stock", {Report("p", 4)}), ElementsAre("p/4 "));
  EXPECT_THAT(Beat("a"), IsEmpty());
}

TEST_F(AssignmentsTest, ProgressOnAnotherStreamIsRefused) {
  Open("p");
  Beat("stock");
  EXPECT_TRUE(Fails(assignments_.Hear({"stock", false, true, {Report("p", 1, true)}}, now_),
                    Code::kInternal, "different stream"));
}

}  // namespace
}  // namespace feedline::snapshot
