#include "reactor/memory_budget.h"

#include <memory>

#include "support/testing.h"

namespace feedline {
namespace {

class MemoryBudgetTest : public testing::Test {
 protected:
  std::shared_ptr<MemoryBudget> budget_ = std::make_shared<MemoryBudget>(100);
  std::shared_ptr<MemoryBudget::Account> first_ = std::make_shared<MemoryBudget::Account>(budget_);
  std::shared_ptr<MemoryBudget::Account> second_ = std::make_shared<MemoryBudget::Account>(budget_);
};

TEST_F(MemoryBudgetTest, SpeculationStopsAtHalfAndDemandAtTheLimit) {
  const auto ahead = first_->LeaseSpeculatively(50);
  EXPECT_TRUE(ahead.has_value());
  EXPECT_FALSE(second_->LeaseSpeculatively(1).has_value());
  const auto wanted = first_->LeaseOnDemand(50, [] {});
  EXPECT_TRUE(wanted.has_value());
  EXPECT_FALSE(first_->LeaseOnDemand(1, [] {}).has_value());
  EXPECT_EQ(budget_->used(), 100);
}

TEST_F(MemoryBudgetTest, TransportsStopAtAQuarterAndLeaveSpeculationItsHalf) {
  const auto transport =
      std::make_shared<MemoryBudget::Account>(budget_, MemoryBudget::Account::Use::kTransport);
  auto carried = transport->LeaseSpeculatively(25);
  EXPECT_TRUE(carried.has_value());
  EXPECT_FALSE(transport->LeaseSpeculatively(1).has_value());
  const auto ahead = first_->LeaseSpeculatively(50);
  EXPECT_TRUE(ahead.has_value());
  EXPECT_FALSE(budget_->HasRoomAhead(1));
  EXPECT_FALSE(first_->LeaseOnDemand(26, [] {}).has_value());

  carried.reset();
  EXPECT_FALSE(budget_->HasRoomAhead(1));
  const auto wanted = first_->LeaseOnDemand(40, [] {});
  EXPECT_FALSE(transport->LeaseSpeculatively(11).has_value());
  EXPECT_TRUE(transport->LeaseSpeculatively(10).has_value());
}

TEST_F(MemoryBudgetTest, EmptyAccountGetsOneLeaseHoweverFullTheBudget) {
  const auto greedy = first_->LeaseOnDemand(1000, [] {});
  const auto modest = second_->LeaseOnDemand(1, [] {});
  EXPECT_TRUE(greedy.has_value());
  EXPECT_TRUE(modest.has_value());
  EXPECT_FALSE(second_->LeaseOnDemand(1, [] {}).has_value());
}

TEST_F(MemoryBudgetTest, RefusedDemandIsRetriedOnceWhenBytesComeBack) {
  int retries = 0;
  MemoryBudget::Lease lease = first_->LeaseOnDemand(90, [] {}).value_or(MemoryBudget::Lease());
  EXPECT_FALSE(first_->LeaseOnDemand(20, [&retries] { ++retries; }).has_value());
  lease.Resize(95);
  EXPECT_EQ(retries, 0);
  lease.Resize(10);
  EXPECT_EQ(retries, 1);
  lease = {};
  EXPECT_EQ(retries, 1);
  EXPECT_EQ(budget_->used(), 0);
}

}  // namespace
}  // namespace feedline
