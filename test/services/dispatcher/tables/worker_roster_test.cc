#include "services/dispatcher/tables/worker_roster.h"

#include "services/dispatcher/state_fixture.h"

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

TEST_F(DispatcherStateTest, StaticTaskCarriesItsShard) {
  Reset({.worker_addresses = {"a", "b", "c"}});
  Beat("b:1");
  const wire::TaskDef task = Join("", Policy::FILE).new_tasks[0];
  EXPECT_EQ(task.num_workers(), 3);
  EXPECT_EQ(task.worker_index(), 1);
}

TEST_F(DispatcherStateTest, StaticJobWithoutARosterFailsBeforeItHasTasks) {
  Beat("a");
  EXPECT_TRUE(Fails(state_->Pin(EpochRequest("", Policy::DATA), 0), Code::kNotFound,
                    "Worker a is not in the workers list"));
  EXPECT_EQ(Beat("a").new_tasks_size(), 0);
}

}  // namespace
}  // namespace feedline
