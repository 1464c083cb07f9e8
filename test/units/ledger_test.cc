#include "units/ledger.h"

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "support/testing.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;
using AnswerKind = UnitAnswer::Kind;

// Units have ten positions, and each record's checksum is 1. The ledger is stored and restored
// before each report, so every test also shows that its state survives that.
class LedgerTest : public testing::Test {
 protected:
  void Begin(UnitPlan plan, bool allow_differing_replay = false) {
    for (UnitPlan::Input& input : plan.inputs) input.fixed_positions = 10;
    *terms_.mutable_plan() = ToWire(plan);
    terms_.set_allow_differing_replay(allow_differing_replay);
    ledger_ = std::make_unique<UnitLedger>(terms_);
    disk_.clear();
    sequences_.clear();
  }

  void Store(const std::string& key, const UnitLedger::Fill* fill) {
    disk_.erase(key);
    if (fill != nullptr) (*fill)(disk_[key]);
  }

  bool Restore() {
    ledger_ = std::make_unique<UnitLedger>(terms_);
    return std::ranges::all_of(disk_, [this](auto& one) { return ledger_->Restore(one.second); }) &&
           ledger_->OnRestored();
  }

  void Restart() {
    ledger_->TakeChanges(std::bind_front(&LedgerTest::Store, this));
    ABSL_CHECK(Restore());
  }

  // Sends what has gathered in `next_`.
  UnitAnswer Send(int64_t task) {
    Restart();
    next_.set_sequence(++sequences_[task]);
    last_ = std::exchange(next_, {});
    return FromWire(Must(ledger_->Report(task, last_, /*sharers=*/2)));
  }

  UnitAnswer Ask(int64_t task, bool holds_remainder = false) {
    next_.mutable_wish()->set_input(-1);
    next_.mutable_wish()->set_holds_remainder(holds_remainder);
    return Send(task);
  }

  static Label Runs(const Unit& unit, int64_t first, uint32_t count) {
    return {RecordRun{unit.id, first, count, count}};
  }
  void Deliver(const Unit& unit, int64_t first, uint32_t count) {
    PackRuns(Runs(unit, first, count), *next_.mutable_delivered());
  }
  wire::UnitReport::Summary& Finish(const Unit& unit, uint32_t records = 10) {
    return *next_.add_finished() =
               ToWire(UnitSummary{.unit = unit.id, .records = records, .checksum = records});
  }
  void GiveBack(const Unit& unit, int64_t first, uint32_t count, const absl::Status& cause = {}) {
    wire::UnitReport::GivenBack& given_back = *next_.add_given_back();
    PackRuns(Runs(unit, first, count), *given_back.mutable_runs());
    if (!cause.ok()) *given_back.mutable_cause() = ToWire(cause);
  }
  void Reach(int64_t task, const Unit& unit, int64_t offset) {
    wire::UnitReport::Reach& reach = *next_.add_reached();
    reach.set_unit(unit.id);
    reach.set_offset(offset);
    Send(task);
  }
  absl::Status Claim(int64_t task, const Label& runs) {
    wire::RecordClaim claim;
    claim.set_task_id(task);
    PackRuns(runs, *claim.mutable_runs());
    return ledger_->Claim(claim);
  }
  void Lose(int64_t task, bool crashed = true) {
    ledger_->Revoke(task, crashed);
    Restart();
    ledger_->Release(task);
  }

  wire::UnitTerms terms_;
  std::unique_ptr<UnitLedger> ledger_;
  std::map<std::string, stored::UnitRecord> disk_;
  std::map<int64_t, int64_t> sequences_;
  wire::UnitReport next_;
  wire::UnitReport last_;
};

TEST_F(LedgerTest, ADeadTasksUnitComesAgainWithoutWhatWasReportedOrClaimed) {
  Begin({.inputs = {{.size = 10}}});
  const Unit unit = Ask(1).unit;
  Deliver(unit, 0, 2);
  Send(1);
  // A reader that leaves claims while the task still runs.
  ASSERT_TRUE(IsOk(Claim(1, Runs(unit, 7, 1))));
  Restart();
  EXPECT_TRUE(ledger_->Revoke(1, /*crashed=*/true));
  EXPECT_EQ(Ask(2).kind, AnswerKind::kNothing);
  for (const int64_t first : {0, 4, 4}) ASSERT_TRUE(IsOk(Claim(1, Runs(unit, first, 2))));
  EXPECT_EQ(ledger_->Release(1), 1);
  ASSERT_TRUE(IsOk(Claim(1, Runs(unit, 9, 1))));

  const Unit again = Ask(2).unit;
  EXPECT_THAT(again.skip.ranges(), ElementsAre(Pair(0, 2), Pair(4, 6), Pair(7, 8)));
  EXPECT_EQ(again.skip_checksum, 5);
  EXPECT_EQ(ledger_->counts().redone(), 1);
}

TEST_F(LedgerTest, InEndlessDataARemainderGoesToATaskThatHoldsNone) {
  Begin({.inputs = {{.size = kEndlessSize}}});
  const Unit first = Ask(1).unit;
  Ask(2);
  Ask(3);
  Finish(first);
  Deliver(first, 0, 7);
  GiveBack(first, 7, 3);
  Send(1);
  const Unit remainder = Ask(2).unit;
  EXPECT_EQ(remainder.begin, first.begin);
  EXPECT_THAT(remainder.skip.ranges(), ElementsAre(Pair(0, 7)));
}

TEST_F(LedgerTest, RemaindersGatherOnOneTaskWhichAloneMakesAShortBatch) {
  Begin({.inputs = {{.size = 20}}});
  const Unit first = Ask(1).unit;
  const Unit second = Ask(2).unit;
  Finish(first);
  Deliver(first, 0, 7);
  EXPECT_EQ(Ask(1, /*holds_remainder=*/true).kind, AnswerKind::kGiveBack);
  GiveBack(first, 7, 3);
  EXPECT_EQ(Ask(1).kind, AnswerKind::kNothing);
  EXPECT_FALSE(ledger_->has_work());

  Finish(second);
  Deliver(second, 0, 7);
  const Unit remainder = Ask(2, /*holds_remainder=*/true).unit;
  EXPECT_EQ(remainder.begin, first.begin);
  EXPECT_THAT(remainder.skip.ranges(), ElementsAre(Pair(0, 7)));
  EXPECT_EQ(remainder.skip_checksum, 7);
  Finish(remainder);
  EXPECT_EQ(Ask(2, /*holds_remainder=*/true).kind, AnswerKind::kFlush);
  Deliver(second, 7, 3);
  Send(2);
  EXPECT_FALSE(ledger_->complete());
  PackRuns(Runs(remainder, 7, 3), *next_.mutable_dropped());
  Send(2);
  EXPECT_TRUE(ledger_->complete());
  EXPECT_EQ(ledger_->counts().redone(), 0);
}

TEST_F(LedgerTest, ATailIsEmptiedBetweenLapsUnlessBatchesSpanThem) {
  for (const bool spans : {false, true}) {
    Begin({.inputs = {{.size = 10}}, .laps = 2, .batches_span_laps = spans});
    Finish(Ask(1).unit);
    EXPECT_EQ(Ask(1, /*holds_remainder=*/true).kind,
              spans ? AnswerKind::kUnit : AnswerKind::kFlush);
  }
}

TEST_F(LedgerTest, AReplayThatDiffersNamesItsUnitOrIsCountedIfThatIsAllowed) {
  for (const bool allowed : {false, true}) {
    for (const bool by_count : {false, true}) {
      Begin({.inputs = {{.size = 20}}}, allowed);
      const Unit unit = Ask(1).unit;
      Finish(unit);
      Deliver(unit, 0, 1);
      Send(1);
      Lose(1);
      ASSERT_EQ(Ask(2).unit.id, unit.id);
      Finish(unit, by_count ? 11 : 10);
      if (!by_count) next_.add_mismatched_units(unit.id);
      EXPECT_EQ(Ask(2).kind, allowed ? AnswerKind::kUnit : AnswerKind::kNothing);
      EXPECT_EQ(ledger_->counts().doubtful(), allowed ? 1 : 0);
      EXPECT_TRUE(allowed ? IsOk(ledger_->failure())
                          : Fails(ledger_->failure(), Code::kDataLoss, "unit 1 (elements 0 to 9"));
    }
  }
}

TEST_F(LedgerTest, NeighboursMustAgreeOnTheSourceBetweenThem) {
  for (const uint32_t checksum : {7U, 8U}) {
    Begin({.inputs = {{.size = 20}}});
    const Unit first = Ask(1).unit;
    const Unit second = Ask(2).unit;
    Finish(first).set_source_after(7);
    Send(1);
    // With no restart, which forgets these checksums.
    Finish(second).set_source_before(checksum);
    next_.set_sequence(2);
    Must(ledger_->Report(2, std::exchange(next_, {}), 2));
    EXPECT_EQ(ledger_->failure().code(), checksum == 7 ? Code::kOk : Code::kDataLoss);
  }
}

TEST_F(LedgerTest, TheThirdDeathInAUnitFailsTheEpochAndOtherDeparturesDoNotCount) {
  Begin({.inputs = {{.size = 10}}});
  for (int64_t task = 1; task <= 5; ++task) {
    ASSERT_TRUE(IsOk(ledger_->failure()));
    Reach(task, Ask(task).unit, 4);
    Lose(task, /*crashed=*/task % 2 == 1);
  }
  EXPECT_TRUE(Fails(ledger_->failure(), Code::kInternal, "soon after its record 4"));
}

TEST_F(LedgerTest, StrikesAreClearedByThreeAdvancesAndNotByTwo) {
  for (const int64_t advances : {2, 3}) {
    Begin({.inputs = {{.size = 10}}});
    for (int64_t task = 1; task <= 3; ++task) {
      const Unit unit = Ask(task).unit;
      for (int64_t i = 1; task == 3 && i <= advances; ++i) Reach(task, unit, i);
      Lose(task);
    }
    EXPECT_EQ(ledger_->failure().ok(), advances == 3);
  }
}

TEST_F(LedgerTest, ADeathAfterAllAUnitsRecordsWereMadeIsNoStrike) {
  Begin({.inputs = {{.size = 10}}});
  for (int64_t task = 1; task <= 4; ++task) {
    const Unit unit = Ask(task).unit;
    Finish(unit);
    Reach(task, unit, 10);
    Lose(task);
  }
  EXPECT_TRUE(IsOk(ledger_->failure()));
}

TEST_F(LedgerTest, RecordsThatKeepMeetingAPassingErrorEndTheEpochWithALastingOne) {
  Begin({.inputs = {{.size = 10}}});
  int64_t tries = 0;
  for (UnitAnswer answer = Ask(1); answer.kind == AnswerKind::kUnit; answer = Ask(1)) {
    ASSERT_EQ(answer.unit.failures, tries++);
    Finish(answer.unit);
    GiveBack(answer.unit, 0, 10, absl::UnavailableError("storage is down"));
  }
  EXPECT_EQ(tries, 40);
  EXPECT_TRUE(Fails(ledger_->failure(), Code::kInternal, "storage is down"));
}

TEST_F(LedgerTest, AnEndlessRepeatEndsOnlyIfItsFirstPassIsEmpty) {
  const UnitPlan by_laps{.inputs = {{.size = 10}}, .laps = kEndlessSize};
  const UnitPlan in_source{.inputs = {{.size = kEndlessSize, .pass_size = 10}}};
  for (const UnitPlan& plan : {by_laps, in_source}) {
    for (const uint32_t records : {0U, 1U}) {
      Begin(plan);
      int units = 0;
      for (UnitAnswer answer = Ask(1); answer.kind == AnswerKind::kUnit; answer = Ask(1)) {
        if (++units == 5) break;
        Finish(answer.unit, units == 1 ? records : 0);
        if (units == 1 && records > 0) Deliver(answer.unit, 0, records);
      }
      EXPECT_EQ(units == 5, records > 0);
      EXPECT_EQ(ledger_->complete(), records == 0);
    }
  }
}

TEST_F(LedgerTest, ATallyCountsEachUnitOnceAndMustMatchAtTheEnd) {
  for (const int64_t tally : {9, 10, 11}) {
    Begin({.inputs = {{.size = kUnknownSize, .tally = 10}}});
    for (int64_t task = 1; task <= 2; ++task) {
      const Unit unit = Ask(task).unit;
      wire::UnitReport::Summary& summary = Finish(unit);
      summary.set_tally(tally);
      summary.set_source_size(3);
      if (task == 2) Deliver(unit, 0, 10);
      Send(task);
      Lose(task);
    }
    EXPECT_TRUE(ledger_->complete());
    EXPECT_EQ(ledger_->failure().code(), tally == 10 ? Code::kOk : Code::kFailedPrecondition);
  }
}

TEST_F(LedgerTest, APipelineForOneWorkerPassesOnOnlyWhenThatOneIsReleased) {
  Begin({.inputs = {{.size = 30}}, .one_worker = true});
  EXPECT_TRUE(ledger_->has_work());
  const Unit unit = Ask(1).unit;
  EXPECT_EQ(Ask(2).kind, AnswerKind::kNothing);
  ledger_->Revoke(1, /*crashed=*/true);
  EXPECT_EQ(Ask(3).kind, AnswerKind::kNothing);
  EXPECT_FALSE(ledger_->has_work());
  ledger_->Release(1);
  EXPECT_TRUE(ledger_->has_work());
  EXPECT_EQ(Ask(4).unit.id, unit.id);
}

TEST_F(LedgerTest, AReportThatComesAgainGetsTheSameUnitAndCountsOnce) {
  Begin({.inputs = {{.size = 30}}});
  next_.set_resent(2);
  const Unit unit = Ask(1).unit;
  Restart();
  EXPECT_EQ(Must(ledger_->Report(1, last_, 2)).unit().id(), unit.id);
  EXPECT_EQ(ledger_->counts().dealt(), 1);
  EXPECT_EQ(ledger_->counts().possible_repeats(), 2);
}

TEST_F(LedgerTest, MalformedReportsAndClaimsAreRefusedAndChangeNothing) {
  Begin({.inputs = {{.size = 10}}});
  const Unit unit = Ask(1).unit;
  Restart();
  const auto refusal = [this](const std::function<void(wire::UnitReport&)>& spoil) {
    wire::UnitReport report;
    report.set_sequence(2);
    spoil(report);
    return ledger_->Report(1, report, 1).status().code();
  };
  const Label before_the_first = Runs(unit, -1, 1);
  EXPECT_EQ(refusal([](auto& report) { report.set_sequence(3); }), Code::kFailedPrecondition);
  EXPECT_EQ(refusal([](auto& report) { report.add_delivered(1); }), Code::kInvalidArgument);
  EXPECT_EQ(refusal([](auto& report) { report.set_resent(-1); }), Code::kInvalidArgument);
  EXPECT_EQ(refusal([](auto& report) { report.mutable_wish()->set_input(1); }),
            Code::kInvalidArgument);
  EXPECT_EQ(refusal([](auto& report) { report.add_finished()->set_records(-1); }),
            Code::kInvalidArgument);
  EXPECT_EQ(refusal([&](auto& report) { PackRuns(before_the_first, *report.mutable_dropped()); }),
            Code::kInvalidArgument);
  EXPECT_TRUE(Fails(Claim(1, before_the_first), Code::kInvalidArgument));
  ledger_->TakeChanges([](const std::string& key, const auto* /*fill*/) { ADD_FAILURE() << key; });
}

TEST_F(LedgerTest, ATaskCannotSpeakForAnothersUnit) {
  Begin({.inputs = {{.size = 10}}});
  const Unit unit = Ask(1).unit;
  Finish(unit);
  Deliver(unit, 0, 10);
  Send(2);
  ASSERT_TRUE(IsOk(Claim(2, Runs(unit, 0, 10))));
  Lose(2);
  Lose(1);
  const UnitAnswer again = Ask(3);
  EXPECT_EQ(again.unit.id, unit.id);
  EXPECT_TRUE(again.unit.skip.empty());
}

TEST_F(LedgerTest, RecordsThatDoNotFitTogetherAreRefusedAndAllCanBeErased) {
  Begin({.inputs = {{.size = 30}}});
  Ask(1);
  Restart();
  const auto whole = disk_;
  for (const char* key : {"totals", "holder/1"}) {
    ASSERT_EQ(disk_.erase(key), 1);
    EXPECT_FALSE(Restore()) << key;
    disk_ = whole;
  }
  ASSERT_TRUE(Restore());
  ledger_->EraseAll([this](const std::string& key, const auto* fill) { Store(key, fill); });
  EXPECT_THAT(disk_, IsEmpty());
}

}  // namespace
}  // namespace feedline
