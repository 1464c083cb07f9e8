#include "units/record_stream.h"

#include <algorithm>
#include <deque>
#include <map>
#include <vector>

#include "support/testing.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

// A record is its position, which is also its checksum.
class RecordStreamTest : public testing::Test, public UnitBodies<int64_t>, public UnitSupply {
 protected:
  absl::Status Open(const Unit& unit) override {
    open_[unit.input] = unit;
    return open_error_;
  }
  absl::StatusOr<std::optional<Made>> Next(int64_t input) override {
    Unit& unit = open_[input];
    if (unit.begin == unit.end) return std::nullopt;
    const int64_t position = unit.begin++;
    if (const auto error = errors_.find(position); error != errors_.end())
      return errors_.extract(error).mapped();
    return Made{position, static_cast<uint32_t>(position)};
  }
  void Close(int64_t /*input*/, UnitSummary& /*summary*/) override {}
  void DrawInputs(int64_t /*block*/, std::span<int64_t> inputs) override {
    for (int64_t& input : inputs) input = draws_++ % 2;
  }

  UnitAnswer Ask(const UnitWish& wish) override {
    wishes_.push_back(wish);
    if (answers_.empty()) return {};
    UnitAnswer answer = answers_.front();
    answers_.pop_front();
    return answer;
  }
  void Finish(const UnitSummary& summary) override { finished_.push_back(summary); }
  void GiveBack(const Label& /*records*/, const absl::Status& /*cause*/) override {}
  void NoteRetry(const absl::Status& /*cause*/) override {}
  void Drop(const Label& /*records*/) override {}
  bool ReportMismatch(int64_t unit) override {
    mismatched_.push_back(unit);
    return allows_mismatch_;
  }
  void Fail(const absl::Status& error) override { failure_ = error; }
  bool stopping() const override { return stopping_; }
  void Rest(absl::Duration time) override { now_ += time; }
  absl::Time Now() const override { return now_; }

  // Positions 10 to 15, of which 11 and 13 have been delivered.
  static Unit HalfDelivered(uint32_t checksum = 11 + 13) {
    Unit unit{.id = 7, .begin = 10, .end = 16, .skip_checksum = checksum};
    unit.skip.Insert(1, 2);
    unit.skip.Insert(3, 4);
    return unit;
  }

  // An error reads as -1.
  std::vector<int64_t> Read(const Unit& unit) {
    UnitReader<int64_t> reader(unit, *this, *this);
    std::vector<int64_t> records;
    while (const auto next = reader.Next()) records.push_back(next->record.value_or(-1));
    return records;
  }

  void Offer(int64_t input, int64_t begin, int64_t end) {
    answers_.push_back({UnitAnswer::Kind::kUnit, {.input = input, .begin = begin, .end = end}});
  }

  // Up to the next break or the end. Each record takes `pace`.
  std::vector<int64_t> Read(RecordStream<int64_t>& stream, absl::Duration pace = {}) {
    std::vector<int64_t> records;
    for (auto step = stream.Next(); step.index() == 0; step = stream.Next()) {
      records.push_back(*std::get<0>(step).record);
      now_ += pace;
    }
    return records;
  }

  std::map<int64_t, Unit> open_;
  absl::Status open_error_;
  // Each comes once, in the place of that position's record.
  std::map<int64_t, absl::Status> errors_;
  int64_t draws_ = 0;
  std::deque<UnitAnswer> answers_;
  std::vector<UnitWish> wishes_;
  std::vector<UnitSummary> finished_;
  std::vector<int64_t> mismatched_;
  bool allows_mismatch_ = false;
  bool stopping_ = false;
  absl::Status failure_;
  absl::Time now_;
};

TEST_F(RecordStreamTest, AReplaySkipsWhatWasDeliveredAndSumsItAllTheSame) {
  EXPECT_THAT(Read(HalfDelivered()), ElementsAre(10, 12, 14, 15));
  ASSERT_EQ(finished_.size(), 1);
  EXPECT_EQ(finished_[0].records, 6);
  EXPECT_EQ(finished_[0].checksum, 75);
  EXPECT_THAT(mismatched_, IsEmpty());
}

TEST_F(RecordStreamTest, AReplayThatDiffersGivesNothingUnlessThatIsAllowed) {
  EXPECT_THAT(Read(HalfDelivered(/*checksum=*/25)), IsEmpty());
  EXPECT_THAT(finished_, IsEmpty());
  allows_mismatch_ = true;
  EXPECT_THAT(Read(HalfDelivered(/*checksum=*/25)), ElementsAre(10, 12, 14, 15));
  EXPECT_THAT(mismatched_, ElementsAre(7, 7));
}

TEST_F(RecordStreamTest, AReplayThatEndsBeforeADeliveredRecordDiffers) {
  Unit unit = HalfDelivered(/*checksum=*/11);
  unit.end = 13;
  EXPECT_THAT(Read(unit), IsEmpty());
  EXPECT_THAT(mismatched_, ElementsAre(7));
}

TEST_F(RecordStreamTest, APassingErrorAtAnyRecordLosesAndRepeatsNothing) {
  for (int64_t position = 10; position < 16; ++position) {
    errors_[position] = absl::UnavailableError("");
    EXPECT_THAT(Read(HalfDelivered()), ElementsAre(10, 12, 14, 15)) << position;
    EXPECT_EQ(finished_.back().checksum, 75);
  }
  EXPECT_THAT(mismatched_, IsEmpty());
}

TEST_F(RecordStreamTest, AnyOtherErrorTakesThePlaceOfOneRecord) {
  errors_[1] = absl::InvalidArgumentError("");
  EXPECT_THAT(Read({.end = 3}), ElementsAre(0, -1, 2));
  EXPECT_TRUE(IsOk(failure_));
}

TEST_F(RecordStreamTest, AnOutageGetsAboutFiveMinutesAndALastingErrorNone) {
  open_error_ = absl::NotFoundError("no such file");
  EXPECT_THAT(Read({.end = 3}), IsEmpty());
  EXPECT_EQ(failure_, open_error_);
  EXPECT_EQ(now_, absl::Time());

  open_error_ = absl::UnavailableError("storage is down");
  EXPECT_THAT(Read({.end = 3}), IsEmpty());
  EXPECT_TRUE(Fails(failure_, Code::kInternal, "storage is down"));
  EXPECT_EQ(absl::Trunc(now_ - absl::Time(), absl::Minutes(1)), absl::Minutes(5));
}

TEST_F(RecordStreamTest, AUnitThatIsStoppedIsNotFinished) {
  UnitReader<int64_t> reader({.end = 1}, *this, *this);
  EXPECT_TRUE(reader.Next().has_value());
  stopping_ = true;
  EXPECT_FALSE(reader.Next().has_value());
  EXPECT_THAT(finished_, IsEmpty());
}

TEST_F(RecordStreamTest, AWishSaysWhetherTheRecordsSinceTheLastBreakFillWholeBatches) {
  RecordStream<int64_t> stream({.inputs = {{}}}, /*batch_size=*/4, *this, *this);
  Offer(0, 0, 3);
  Offer(0, 3, 4);
  Offer(0, 4, 5);
  answers_.push_back({UnitAnswer::Kind::kFlush});
  EXPECT_EQ(Read(stream), UpTo(5));
  EXPECT_THAT(Read(stream), IsEmpty());
  std::vector<bool> holds;
  holds.reserve(wishes_.size());
  for (const UnitWish& wish : wishes_) holds.push_back(wish.holds_remainder);
  EXPECT_THAT(holds, ElementsAre(false, true, false, true, false));
}

TEST_F(RecordStreamTest, TheNextUnitIsSizedByThePaceButGrowsAtMostSixteenfold) {
  for (const auto& [pace_ms, positions] : std::map<int, int>{{0, 64}, {25, 20}, {5000, 1}}) {
    RecordStream<int64_t> stream({.inputs = {{}}}, /*batch_size=*/1, *this, *this);
    Offer(0, 0, 4);
    Read(stream, absl::Milliseconds(pace_ms));
    EXPECT_EQ(wishes_.back().positions, positions);
  }
}

TEST_F(RecordStreamTest, AnInputThatWasEmptyIsAskedForAgainWhileAnotherGoesOn) {
  RecordStream<int64_t> stream({.inputs = {{}, {}}}, /*batch_size=*/1, *this, *this);
  answers_.emplace_back();
  Offer(1, 0, 1);
  EXPECT_THAT(Read(stream), ElementsAre(0));
  EXPECT_EQ(std::ranges::count(wishes_, 0, &UnitWish::input), 2);
}

}  // namespace
}  // namespace feedline
