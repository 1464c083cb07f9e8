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

}  // namespace
}  // namespace feedline
