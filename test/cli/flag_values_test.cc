#include "cli/flag_values.h"

#include "support/testing.h"

namespace feedline {
namespace {

using testing::ElementsAre;

TEST(FlagValuesTest, IntegersAreDecimalAndInRange) {
  EXPECT_EQ(Must(ParseInteger(" 05050\r", 0, 65535)), 5050);
  for (const char* text : {"", "0x10", "1.5", "65536", "-1", "5 0"}) {
    EXPECT_TRUE(Fails(ParseInteger(text, 0, 65535), Code::kInvalidArgument, "0 to 65535")) << text;
  }
}

TEST(FlagValuesTest, SizesTakeUnitsInAnyCaseAndSpacing) {
  constexpr int64_t kMax = int64_t{1} << 40U;
  EXPECT_EQ(Must(ParseSize("4096", kMax)), 4096);
  EXPECT_EQ(Must(ParseSize("12 B", kMax)), 12);
  EXPECT_EQ(Must(ParseSize(" 1.5 gB\r", kMax)), 1'500'000'000);
  for (const char* text : {"64MiB", "64 mib", "64M", "64Mi"})
    EXPECT_EQ(Must(ParseSize(text, kMax)), 64 << 20);
  for (const char* text : {"", "MB", "-1", "1.5", "1,5GB", "2TiB", "nan", "5 apples"}) {
    EXPECT_TRUE(Fails(ParseSize(text, kMax), Code::kInvalidArgument)) << text;
  }
}

TEST(FlagValuesTest, BareTimeIsSeconds) {
  const auto parse = [](const char* text) {
    return ParseTime(text, absl::ZeroDuration(), absl::Hours(1));
  };
  EXPECT_EQ(Must(parse("2.5")), absl::Milliseconds(2500));
  EXPECT_EQ(Must(parse(" 500 MS ")), absl::Milliseconds(500));
  for (const char* text : {"", "-1", "2h", "inf", "soon"}) EXPECT_FALSE(parse(text).ok()) << text;
}

TEST(FlagValuesTest, RatesAndFractionsTakeTheirUsualSuffixes) {
  for (const char* text : {"2500", " 2.5 K\r", "2.5k/s", "2.5e3", "0.0025M"})
    EXPECT_DOUBLE_EQ(Must(ParseRate(text)), 2500) << text;
  for (const char* text : {"", "0", "-1", "2,500", "nan", "1G", "5/m"})
    EXPECT_FALSE(ParseRate(text).ok()) << text;
  for (const char* text : {"0.25", " 25 % "}) EXPECT_EQ(Must(ParseFraction(text)), 0.25);
  for (const char* text : {"25", "101%", "%"}) EXPECT_FALSE(ParseFraction(text).ok()) << text;
}

TEST(FlagValuesTest, MomentIsUnixTimeOrHasAZone) {
  for (const char* text : {"86400.5\r", "1970-01-02t00:00:00.5z", " 1970-01-02 01:00:00.5+01:00"})
    EXPECT_EQ(Must(ParseMoment(text)), absl::FromUnixMillis(86'400'500)) << text;
  for (const char* text : {"", "inf", "12:00", "1970-01-02T00:00:00"})
    EXPECT_FALSE(ParseMoment(text).ok()) << text;
}

TEST(FlagValuesTest, PortRangeHasBothEndsInOrder) {
  EXPECT_EQ(Must(ParsePortRange(" 5050 - 5050\r")), std::pair(5050, 5050));
  for (const char* text : {"", "5050", "5050-", "-5050", "0-9", "9-8", "9-65536", "1-2-3"})
    EXPECT_FALSE(ParsePortRange(text).ok()) << text;
}

TEST(FlagValuesTest, EachNameHasACount) {
  EXPECT_THAT(Must(ParseCounts("a=2, B : 1\r")),
              ElementsAre(testing::Pair("a", 2), testing::Pair("B", 1)));
  for (const char* text : {"", "a", "a=", "a=-1", "a=1,", "a=1;b=2"})
    EXPECT_FALSE(ParseCounts(text).ok()) << text;
}

TEST(FlagValuesTest, ListsAreTrimmedAndKeepBlankEntries) {
  EXPECT_THAT(ParseList(" a, B c ,,d\r"), ElementsAre("a", "B c", "", "d"));
  EXPECT_THAT(ParseList(" "), ElementsAre());
}

}  // namespace
}  // namespace feedline
