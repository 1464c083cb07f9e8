#include "services/dispatcher/tables/history.h"

#include "services/common/limits.h"
#include "support/testing.h"

namespace feedline {
namespace {

class HistoryTest : public testing::Test {
 protected:
  wire::ClusterStatus Status() const {
    wire::ClusterStatus status;
    history_.Describe(status);
    return status;
  }

  void End(int id, const std::string& error = "") {
    wire::EndedEpoch ended;
    ended.set_id(id);
    ended.set_unix_time(id);
    ended.set_error(error);
    history_.AddEpoch(ended);
  }

  History history_;
};

TEST_F(HistoryTest, GroupKeepsItsFirstTextAndItsLatest) {
  history_.AddWarning("other", "before", 0);
  for (int i = 1; i <= 500; ++i) history_.AddWarning("kind", absl::StrCat(i), i);
  const wire::ClusterStatus status = Status();
  ASSERT_EQ(status.warnings_size(), 2);
  const auto& group = status.warnings(1);
  EXPECT_EQ(group.count(), 500);
  EXPECT_EQ(group.first_unix_time(), 1);
  EXPECT_EQ(group.text(), "500");
  ASSERT_EQ(group.earlier_size(), limits::kEarlierWarnings);
  EXPECT_EQ(group.earlier(0), "1");
  EXPECT_EQ(*group.earlier().rbegin(), "499");
}

TEST_F(HistoryTest, ForgottenWarningsAreCounted) {
  for (int i = 0; i < 3; ++i) history_.AddWarning("first", "text", 0);
  for (size_t i = 0; i < limits::kWarningGroups; ++i)
    history_.AddWarning(absl::StrCat(i), "text", 1);
  EXPECT_EQ(Status().warnings_size(), limits::kWarningGroups);
  EXPECT_EQ(Status().warnings_omitted(), 3);
}

TEST_F(HistoryTest, FailureOutlastsAnyNumberOfGoodEpochsButFailuresLeaveRoomForThose) {
  End(0, "boom");
  for (int id = 1; id < 500; ++id) End(id);
  EXPECT_EQ(Status().ended_epochs(0).error(), "boom");
  for (int id = 500; id < 1000; ++id) End(id, "boom");
  EXPECT_EQ(Status().ended_epochs_size(), limits::kEndedEpochs);
  EXPECT_EQ(Status().ended_epochs_omitted(), 1000 - limits::kEndedEpochs);
  EXPECT_NE(history_.FindEpoch(499), nullptr);
  EXPECT_EQ(history_.FindEpoch(0), nullptr);
}

}  // namespace
}  // namespace feedline
