#include "services/worker/production/unit_reporter.h"

#include <future>
#include <memory>
#include <vector>

#include "simulation/streams/simulated_loop.h"
#include "support/testing.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

class UnitReporterTest : public testing::Test {
 protected:
  // Answers the report that is under way.
  void Answer(wire::TaskReportResponse response = {}) {
    response.mutable_units()->set_report_interval_ms(50);
    std::exchange(on_response_, nullptr)(response);
  }

  // A GetElement call. `granted_` counts those that have got their share.
  void Call() {
    Callback on_granted = [this] { ++granted_; };
    if (reporter_->TakeAllowance(on_granted)) ++granted_;
  }

  const wire::UnitReport& last() const { return sent_.back().units(); }
  static Label Record(int64_t offset) { return {RecordRun{1, offset, 1, 1}}; }

  simulation::World world_{1};
  simulation::SimulatedLoop loop_{world_};
  std::vector<wire::TaskReport> sent_;
  UnitReporter::OnResponse on_response_;
  absl::Status lost_;
  int64_t granted_ = 0;
  const std::shared_ptr<UnitReporter> reporter_ =
      std::make_shared<UnitReporter>(UnitReporter::Options{
          .loop = loop_.loop(),
          .meter = std::make_shared<TaskMeter>(1, loop_, std::make_shared<WorkTotals>()),
          .send =
              [this](wire::TaskReport report, UnitReporter::OnResponse on_response) {
                EXPECT_TRUE(on_response_ == nullptr);
                sent_.push_back(std::move(report));
                on_response_ = std::move(on_response);
              },
          .on_lost = [this](const absl::Status& reason) { lost_ = reason; }});
};

TEST_F(UnitReporterTest, ProgressGathersForAnIntervalButAWishGoesAtOnce) {
  reporter_->Wish({});
  Answer();
  EXPECT_EQ(reporter_->Confirm(Record(0)), 2);
  loop_.Pass(absl::Milliseconds(49));
  EXPECT_EQ(reporter_->Confirm(Record(1)), 2);
  EXPECT_EQ(sent_.size(), 1);
  loop_.Pass(absl::Milliseconds(2));
  ASSERT_EQ(sent_.size(), 2);
  EXPECT_THAT(last().delivered(), testing::ElementsAre(1, 0, 2, 2));
  EXPECT_EQ(reporter_->last_stored_report(), 1);

  reporter_->Wish({});
  EXPECT_EQ(sent_.size(), 2);
  Answer();
  EXPECT_EQ(reporter_->last_stored_report(), 2);
  EXPECT_TRUE(last().has_wish());
}

TEST_F(UnitReporterTest, RecordsAreGivenBackOnlyWithOrAfterTheirUnitsSummary) {
  reporter_->Wish({});
  wire::TaskReportResponse response;
  response.mutable_units()->set_kind(wire::UnitReply::UNIT);
  response.mutable_units()->mutable_unit()->set_id(1);
  Answer(response);
  reporter_->GiveBack(Record(0), absl::OkStatus());
  loop_.Pass(absl::Seconds(1));
  EXPECT_EQ(last().given_back_size(), 0);
  Answer();
  reporter_->Finish({.unit = 1, .records = 1});
  loop_.Pass(absl::Seconds(1));
  EXPECT_EQ(last().given_back_size(), 1);
}

TEST_F(UnitReporterTest, ARevokedTaskIsCancelledBeforeItsPipelineEnds) {
  reporter_->Resign();
  EXPECT_TRUE(last().resigns());
  EXPECT_FALSE(reporter_->stopping());
  auto asking = std::async(std::launch::async, [this] {
    EXPECT_EQ(reporter_->Ask({}).kind, UnitAnswer::Kind::kNothing);
    return lost_;
  });
  wire::TaskReportResponse response;
  response.set_revoked(true);
  Answer(response);
  EXPECT_TRUE(Fails(asking.get(), Code::kUnavailable, "taken the task away"));
  bool done = false;
  reporter_->End(wire::TaskReport::ENDED, [&done] { done = true; });
  EXPECT_TRUE(done);
  EXPECT_EQ(sent_.size(), 1);
}

TEST_F(UnitReporterTest, AUnitOfAnUnknownInputEndsTheTask) {
  reporter_->Wish({});
  wire::TaskReportResponse response;
  response.mutable_units()->mutable_unit()->set_input(1);
  Answer(response);
  EXPECT_TRUE(Fails(lost_, Code::kInternal, "fits no input"));
}

TEST_F(UnitReporterTest, TheFirstCallWaitsForAStoredAllowance) {
  Call();
  EXPECT_EQ(granted_, 0);
  EXPECT_EQ(last().unreported_allowance(), 2);
  Answer();
  Call();
  EXPECT_EQ(granted_, 2);
  Call();
  EXPECT_EQ(granted_, 2);
}

// Whenever the worker dies, the dispatcher may or may not have stored the report under way.
TEST_F(UnitReporterTest, WhatIsSentAndUnreportedNeverExceedsTheStoredAllowance) {
  constexpr int64_t kTrainers = 3;
  int64_t calls = 0;
  int64_t ended = 0;
  const auto excess = [this](size_t stored) {
    int64_t covered = stored == 0 ? 0 : sent_[stored - 1].units().unreported_allowance();
    for (size_t i = 0; i < stored; ++i) {
      covered += sent_[i].units().resent();
      for (const RecordRun& run : UnpackRuns(sent_[i].units().delivered())) covered += run.count;
    }
    return granted_ - covered;
  };
  for (int step = 0; step < 1000; ++step) {
    const int choice = world_.Below(10);
    if (choice == 0 && on_response_ != nullptr) Answer();
    if (choice == 1) loop_.Pass(absl::Milliseconds(30));
    if (choice >= 2 && choice < 6 && calls - ended < kTrainers) {
      ++calls;
      Call();
    }
    if (choice >= 6 && ended < granted_) {
      choice == 6 ? reporter_->ReturnAllowanceForResending()
                  : reporter_->ConfirmAllowance(Record(ended));
      ++ended;
    }
    ASSERT_LE(excess(sent_.size()), 0) << step;
    ASSERT_LE(excess(sent_.size() - (on_response_ == nullptr ? 0 : 1)), 0) << step;
  }
  EXPECT_GT(granted_, 100);
}

}  // namespace
}  // namespace feedline
