#include "services/worker/task/split_lease.h"

#include "support/testing.h"

namespace feedline {
namespace {

// Returns the size of the lease that a pipeline of this pace settles on.
int64_t SettledLease(absl::Duration per_split, int64_t splits) {
  SplitLease lease;
  wire::LeaseSplitsRequest request;
  absl::Time now;
  for (int64_t taken = 0; taken < splits; ++taken, now += per_split) {
    if (lease.Take().has_value()) continue;
    lease.AskForNext(request, now);
    wire::LeaseSplitsResponse granted;
    for (int64_t i = 0; i < request.count(); ++i) granted.add_splits();
    lease.OnGranted(granted, now);
    lease.Take();
  }
  return request.count();
}

TEST(SplitLeaseTest, FollowsThePaceOfThePipelineButNotABurst) {
  EXPECT_EQ(SettledLease(absl::Milliseconds(100), 2000), 1);
  EXPECT_NEAR(SettledLease(absl::Milliseconds(1), 2000), 50, 1);
  EXPECT_EQ(SettledLease(absl::ZeroDuration(), 16), 1);
  EXPECT_EQ(SettledLease(absl::ZeroDuration(), 200'000), limits::kLeaseSplits);
}

}  // namespace
}  // namespace feedline
