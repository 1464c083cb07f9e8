#include "units/taken_records.h"

#include <string>

#include "support/testing.h"
#include "units/reader_state.h"

namespace feedline {
namespace {

void TakeWhole(TakenRecords& taken, const UnitPlace& unit) {
  const int64_t records = unit.end - unit.begin;
  taken.Take({unit, 0, static_cast<uint32_t>(records)});
  taken.Finish(unit, {.records = records});
}

TEST(TakenRecordsTest, AUnitStaysOpenUntilItsSizeIsKnownAndAllOfItIsTaken) {
  TakenRecords taken(UnitPlan{.inputs = {{.size = 4}}});
  const UnitPlace unit{.end = 4};
  taken.Take({unit, 0, 3});
  taken.Take({unit, 5, 2});
  EXPECT_TRUE(taken.Finish(unit, {.records = 7}));
  EXPECT_FALSE(taken.Finish(unit, {.records = 7}));
  EXPECT_FALSE(taken.IsWhollyTaken(unit));
  const Unit rest = taken.PartOf(0, 0).open.at(0).Rest(unit);
  EXPECT_EQ(rest.skip.size(), 5);
  EXPECT_EQ(rest.skip.FirstMissing(0), 3);
  taken.Drop({unit, 3, 2});
  EXPECT_TRUE(taken.complete());
}

TEST(TakenRecordsTest, ItsEncodingDoesNotGrowWithWhatIsTaken) {
  const UnitPlan plan{.inputs = {{.size = 1'000'000}}};
  TakenRecords taken(plan);
  for (int64_t begin = 0; begin < 900'000; begin += 100)
    TakeWhole(taken, {.begin = begin, .end = begin + 100});
  taken.Take({{.begin = 900'100, .end = 900'200}, 0, 7});
  const wire::TakenRecords message = taken.Encode();
  EXPECT_LT(message.ByteSizeLong(), 64);

  const TakenRecords decoded = TakenRecords::Decode(plan, message).value_or(TakenRecords(plan));
  EXPECT_TRUE(decoded.IsWhollyTaken({.begin = 899'900, .end = 900'000}));
  EXPECT_FALSE(decoded.IsWhollyTaken({.begin = 900'000, .end = 900'100}));
  EXPECT_EQ(decoded.Encode().SerializeAsString(), message.SerializeAsString());
  EXPECT_FALSE(TakenRecords::Decode({.inputs = {{}, {}}}, message).has_value());
}

TEST(TakenRecordsTest, ALaterLapMayBeWholeBeforeAnEarlierOne) {
  TakenRecords taken(UnitPlan{.inputs = {{.size = 2}}, .laps = 3});
  TakeWhole(taken, {.lap = 1, .end = 2});
  EXPECT_EQ(taken.FirstOpenLap(), 0);
  TakeWhole(taken, {.lap = 0, .end = 2});
  EXPECT_EQ(taken.FirstOpenLap(), 2);
  EXPECT_FALSE(taken.complete());
}

TEST(ReaderStateTest, ALaterVersionAsksForAnUpgrade) {
  // Version 2, epoch 7, and the CRC-32C of those four bytes.
  const std::string later("\x08\x02\x10\x07\x46\xef\x43\x1a", 8);
  const absl::Status status = UnsealState(later).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kFailedPrecondition);
  EXPECT_THAT(status.message(), testing::HasSubstr("format version 2"));
}

}  // namespace
}  // namespace feedline
