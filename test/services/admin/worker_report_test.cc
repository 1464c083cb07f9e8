#include <cmath>
#include <string>

#include "reactor/rpc/codec.h"
#include "services/admin/status_text.h"
#include "support/watched_cluster.h"

namespace feedline {
namespace {

using testing::HasSubstr;
using testing::Not;

// The dispatcher's only worker is this test.
class WorkerReportTest : public WatchedClusterTest {
 protected:
  WorkerReportTest() {
    cluster_.Begin({.element_bytes = 1});
    heartbeat_.set_worker_address(cluster_.dispatcher().BoundAddress());
    heartbeat_.set_is_feedline(true);
    const auto offered = Must(cluster_.client().Call(methods::kWorkerHeartbeat, heartbeat_));
    report_.add_tasks()->set_task_id(offered.new_tasks(0).task_id());
  }

  wire::ClusterStatus StatusAfter(const std::string& report) {
    heartbeat_.set_report(report);
    Must(cluster_.client().Call(methods::kWorkerHeartbeat, heartbeat_));
    return Status();
  }

  wire::WorkerHeartbeatRequest heartbeat_;
  wire::WorkerReport report_;
};

TEST_F(WorkerReportTest, ImpossibleFiguresReadAsZeroBesideTheOthers) {
  wire::TaskLoad& task = *report_.mutable_tasks(0);
  report_.mutable_load()->set_bytes_per_second(7);
  report_.mutable_load()->set_queued_bytes(-1);
  task.mutable_time()->set_encoding(0.5);
  for (const double figure : {std::nan(""), HUGE_VAL, -HUGE_VAL, -1.0, 1e300}) {
    report_.mutable_load()->set_elements_per_second(figure);
    report_.mutable_load()->mutable_memory_bytes()->set_used(figure);
    task.set_elements_per_second(figure);
    task.set_progress(figure);
    task.mutable_time()->set_producing(figure);
    const wire::ClusterStatus status = StatusAfter(report_.SerializeAsString());
    SCOPED_TRACE(status.DebugString());
    EXPECT_EQ(status.totals().elements_per_second(), 0);
    EXPECT_EQ(status.totals().bytes_per_second(), 7);
    EXPECT_EQ(status.workers(0).load().memory_bytes().used(), 0);
    EXPECT_EQ(status.workers(0).load().queued_bytes(), 0);
    EXPECT_EQ(status.jobs(0).elements_per_second(), 0);
    EXPECT_EQ(status.jobs(0).time().encoding(), 1);
    EXPECT_FALSE(status.jobs(0).has_progress());
  }
}

TEST_F(WorkerReportTest, TextIsCutAndCannotDriveATerminal) {
  report_.mutable_tasks(0)->set_error("\x1B[2J\nboom" + std::string(1 << 20, '!'));
  const wire::ClusterStatus status = StatusAfter(report_.SerializeAsString());
  EXPECT_THAT(status.jobs(0).verdict().remedy(), HasSubstr(" [2J boom!"));
  EXPECT_LT(ToJson(status, /*indented=*/false).size(), 10'000);
  EXPECT_THAT(StatusAsText(status), Not(HasSubstr("\x1B")));
}

TEST_F(WorkerReportTest, WorkerWhoseReportIsNotUtf8IsListedWithoutIt) {
  report_.mutable_tasks(0)->set_error("~");
  std::string bytes = report_.SerializeAsString();
  bytes.back() = '\xFF';
  const wire::ClusterStatus status = StatusAfter(bytes);
  EXPECT_FALSE(status.workers(0).has_load());
  EXPECT_EQ(status.jobs(0).tasks_measured(), 0);
}

}  // namespace
}  // namespace feedline
