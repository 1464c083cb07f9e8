#include "services/admin/worker_estimate.h"

#include <cmath>

#include "support/testing.h"

namespace feedline {
namespace {

TEST(WorkerEstimateTest, DividesDemandByTheMeanWorker) {
  EXPECT_EQ(WorkersNeeded({1e6, 1e6}, {2.5e6}), 5);
  EXPECT_EQ(WorkersNeeded({1e9}, {1}), 1);
  EXPECT_EQ(WorkersNeeded({1e6}, {0, -1, NAN, INFINITY}), 0);
  EXPECT_EQ(WorkersNeeded({1e6, 1e6, 1e6, 10}, {1e6}), 4);
  EXPECT_EQ(CapEstimate(100, 3), 12);
  EXPECT_EQ(CapEstimate(5000, 1000), 1500);
}

TEST(WorkerEstimateTest, WorkersThatComeCloseAreTheAnswer) {
  const auto needed = [](double exact, size_t there) {
    return WorkersNeeded({1e6}, std::vector(there, exact * 1e6));
  };
  EXPECT_EQ(needed(6.1, 6), 6);
  EXPECT_EQ(needed(6.2, 6), 7);
  EXPECT_EQ(needed(5.6, 7), 7);
  EXPECT_EQ(needed(5.4, 7), 6);
  EXPECT_EQ(needed(5.6, 8), 6);
  EXPECT_EQ(needed(40.3, 40), 41);
}

}  // namespace
}  // namespace feedline
