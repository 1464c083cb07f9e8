#include "services/admin/headline.h"

#include <initializer_list>

#include "services/admin/status_text.h"
#include "support/testing.h"

namespace feedline {
namespace {

wire::ClusterStatus WithJobs(std::initializer_list<wire::Verdict::Kind> kinds) {
  wire::ClusterStatus status;
  for (const wire::Verdict::Kind kind : kinds) status.add_jobs()->mutable_verdict()->set_kind(kind);
  return status;
}

TEST(HeadlineTest, JobsThatWaitComeBeforeThoseThatDoNot) {
  using V = wire::Verdict;
  EXPECT_EQ(ChooseHeadline({}), "No job is running");
  EXPECT_EQ(ChooseHeadline(WithJobs({V::IDLE})), "No trainer is reading");
  EXPECT_EQ(ChooseHeadline(WithJobs({V::STARTING})), "No verdict yet");
  EXPECT_EQ(ChooseHeadline(WithJobs({V::UNKNOWN, V::TRAINER_BOUND})), "1 of 2 jobs is keeping up");
  EXPECT_EQ(ChooseHeadline(WithJobs({V::IDLE, V::TRAINER_BOUND})),
            "Training is not waiting for data");
  EXPECT_EQ(ChooseHeadline(WithJobs({V::STALLED, V::TRAINER_BOUND, V::INPUT_BOUND})),
            "2 of 3 jobs are waiting for data");
}

TEST(HeadlineTest, SnapshotsCountAndAFailureOnlyWhileItIsTheLatest) {
  wire::ClusterStatus status;
  wire::SnapshotStatus& latest = *status.add_snapshots();
  status.add_snapshots()->set_state(wire::SnapshotStatus::FAILED);
  EXPECT_EQ(ChooseHeadline(status), "A snapshot is being written");
  latest.set_stuck(true);
  EXPECT_EQ(ChooseHeadline(status), "A snapshot is stuck");
  latest.set_stuck(false);
  latest.set_state(wire::SnapshotStatus::FAILED);
  EXPECT_EQ(ChooseHeadline(status), "The last snapshot failed");
  latest.set_state(wire::SnapshotStatus::DONE);
  EXPECT_EQ(ChooseHeadline(status), "No job is running");
}

TEST(StatusTextTest, LongNameKeepsItsEndAndACutListSaysSo) {
  wire::ClusterStatus status;
  status.add_workers()->set_address(std::string(500, 'w') + ":5051");
  for (int i = 0; i < 12; ++i) status.add_warnings()->set_text("warning");
  status.set_warnings_omitted(7);
  EXPECT_THAT(StatusAsText(status),
              testing::AllOf(testing::HasSubstr("w...w"), testing::HasSubstr("w:5051"),
                             testing::HasSubstr("and 2 more"),
                             testing::HasSubstr("7 older ones are no longer kept")));
}

}  // namespace
}  // namespace feedline
