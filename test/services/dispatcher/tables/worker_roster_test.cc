#include "services/dispatcher/tables/worker_roster.h"

#include "support/testing.h"

namespace feedline {
namespace {

TEST(WorkerRosterTest, OpenEntriesAreClaimedInOrderAndPassOnOnlyFromTheAbsent) {
  WorkerRoster roster({"a:%port%", "b", "a:%port_data%", "a:7", "/job/0:%port%"});
  std::string absent = "a:7";
  const auto claim = [&](const std::string& address) {
    return roster.Claim(address, [&](const std::string& holder) { return holder == absent; });
  };
  EXPECT_EQ(Must(claim("a:7")).index, 3);
  EXPECT_EQ(Must(claim("a:2")).index, 0);
  EXPECT_EQ(Must(claim("a:1")).index, 2);
  EXPECT_EQ(Must(claim("b:9")).index, 1);
  EXPECT_EQ(Must(claim("/job/0:named")).index, 4);
  for (const char* address : {"a:3", "b:10", "c:1", "a"}) {
    EXPECT_TRUE(Fails(claim(address), Code::kFailedPrecondition, "address is not configured"))
        << address;
  }
  absent = "a:1";
  EXPECT_EQ(Must(claim("a:3")).previous_holder, "a:1");
}

}  // namespace
}  // namespace feedline
