#include "services/resources/admission.h"

#include <set>
#include <vector>

#include "support/testing.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class AdmissionTest : public testing::Test {
 protected:
  absl::StatusOr<bool> Request(Admission::Id id, const Capacity& needs) {
    return admission_->Request(id, {needs, [this, id] { return still_.contains(id); },
                                    [this, id] { admitted_.push_back(id); }});
  }

  // Those that were admitted after a wait, since the last call.
  std::vector<Admission::Id> AfterReview(const std::set<Admission::Id>& still = {}) {
    loop_.RunAndWait([&] { still_ = still; });
    clock_.Advance(Admission::kReviewInterval);
    loop_.RunAndWait([] {});
    return std::exchange(admitted_, {});
  }

  FakeClock clock_;
  std::set<Admission::Id> still_;
  std::vector<Admission::Id> admitted_;
  EventLoop loop_{"test", clock_};
  const std::shared_ptr<Admission> admission_ =
      std::make_shared<Admission>(Capacity{100, 30, 1000}, loop_);
};

TEST_F(AdmissionTest, TaskWaitsWithTheNumbersUntilRoomIsFreed) {
  EXPECT_TRUE(Must(Request(1, {60})));
  EXPECT_FALSE(Must(Request(2, {41})));
  EXPECT_FALSE(Must(Request(2, {41})));
  EXPECT_TRUE(Must(Request(3, {40})));
  EXPECT_EQ(admission_->Shortage(2),
            "needs 41 B of memory, but the worker has 100 B, with 100 B reserved");
  admission_->Release(3);
  EXPECT_THAT(AfterReview(), IsEmpty());
  admission_->Release(1);
  EXPECT_THAT(AfterReview(), ElementsAre(2));
  EXPECT_TRUE(Must(Request(2, {41})));
  EXPECT_EQ(admission_->reserved().memory_bytes, 41);
  EXPECT_EQ(admission_->Shortage(2), "");
}

TEST_F(AdmissionTest, ReleasedRoomServesTheNextRequestAtOnce) {
  for (Admission::Id id = 0; id < 5; ++id) {
    EXPECT_TRUE(Must(Request(id, {60})));
    admission_->Release(id);
  }
}

TEST_F(AdmissionTest, TaskThatCanNeverFitFails) {
  EXPECT_TRUE(Fails(Request(1, {100, 31, 1500}), Code::kResourceExhausted,
                    "needs 31 B of cache, but the worker has 30 B; needs 1.5 cores of CPU"));
  EXPECT_EQ(admission_->waiting(), 0);
}

TEST_F(AdmissionTest, TasksThatStandStillLendToOneWaiterAtATime) {
  EXPECT_TRUE(Must(Request(1, {60})));
  for (const int id : {2, 3, 4}) EXPECT_FALSE(Must(Request(id, {60})));
  admission_->Release(3);
  EXPECT_THAT(AfterReview({1}), ElementsAre(2));
  EXPECT_THAT(AfterReview({1}), IsEmpty());
  EXPECT_THAT(AfterReview({1, 2}), ElementsAre(4));
  EXPECT_EQ(admission_->reserved().memory_bytes, 180);
}

TEST_F(AdmissionTest, WaiverAdmitsWhatDoesNotFit) {
  EXPECT_TRUE(Must(Request(1, {100})));
  EXPECT_FALSE(Must(Request(2, {1})));
  admission_->Waive(2);
  EXPECT_THAT(AfterReview(), ElementsAre(2));
}

}  // namespace
}  // namespace feedline
