#include "feedline/memory_budget.h"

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
  const auto ahead = first_->ReserveSpeculatively(50);
  EXPECT_TRUE(ahead.has_value());
  EXPECT_FALSE(second_->ReserveSpeculatively(1).has_value());
  const auto wanted = first_->ReserveOnDemand(50, [] {});
  EXPECT_TRUE(wanted.has_value());
  EXPECT_FALSE(first_->ReserveOnDemand(1, [] {}).has_value());
  EXPECT_EQ(budget_->used(), 100);
}

TEST_F(MemoryBudgetTest, TransportsStopAtAQuarterAndLeaveSpeculationItsHalf) {
  const auto transport =
      std::make_shared<MemoryBudget::Account>(budget_, MemoryBudget::Account::Use::kTransport);
  auto carried = transport->ReserveSpeculatively(25);
  EXPECT_TRUE(carried.has_value());
  EXPECT_FALSE(transport->ReserveSpeculatively(1).has_value());
  const auto ahead = first_->ReserveSpeculatively(50);
  EXPECT_TRUE(ahead.has_value());
  EXPECT_FALSE(budget_->HasRoomAhead(1));
  EXPECT_FALSE(first_->ReserveOnDemand(26, [] {}).has_value());

  carried.reset();
  EXPECT_FALSE(budget_->HasRoomAhead(1));
  const auto wanted = first_->ReserveOnDemand(40, [] {});
  EXPECT_FALSE(transport->ReserveSpeculatively(11).has_value());
  EXPECT_TRUE(transport->ReserveSpeculatively(10).has_value());
}

TEST_F(MemoryBudgetTest, EmptyAccountGetsOneReservationHoweverFullTheBudget) {
  const auto greedy = first_->ReserveOnDemand(1000, [] {});
  const auto modest = second_->ReserveOnDemand(1, [] {});
  EXPECT_TRUE(greedy.has_value());
  EXPECT_TRUE(modest.has_value());
  EXPECT_FALSE(second_->ReserveOnDemand(1, [] {}).has_value());
}

TEST_F(MemoryBudgetTest, RefusedDemandIsRetriedOnceWhenBytesComeBack) {
  int retries = 0;
  MemoryBudget::Reservation reservation =
      first_->ReserveOnDemand(90, [] {}).value_or(MemoryBudget::Reservation());
  EXPECT_FALSE(first_->ReserveOnDemand(20, [&retries] { ++retries; }).has_value());
  reservation.Resize(95);
  EXPECT_EQ(retries, 0);
  reservation.Resize(10);
  EXPECT_EQ(retries, 1);
  reservation = {};
  EXPECT_EQ(retries, 1);
  EXPECT_EQ(budget_->used(), 0);
}

}  // namespace
}  // namespace feedline
