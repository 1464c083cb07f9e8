#include <algorithm>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "client/client_fixture.h"

namespace feedline {
namespace {

class RanksTest : public ClientFixture {
 protected:
  static constexpr int64_t kCount = 600;

  void SetUp() override {
    cluster.AddWorker();
    cluster.AddWorker();
    options_ = Job({.count = kCount});
  }

  // Takes up to `steps` steps in a new job, and keeps the last rank's state for the next.
  std::vector<int64_t> Train(int64_t ranks, size_t steps = SIZE_MAX) {
    options_.job_name += "'";
    options_.world_size = ranks;
    std::vector<std::unique_ptr<Reader>> readers;
    for (options_.rank = 0; options_.rank < ranks; ++options_.rank)
      readers.push_back(Open(options_));
    std::vector<int64_t> seen;
    for (size_t step = 0; step < steps && seen.size() == step * ranks; ++step) {
      for (const auto& reader : readers) ReadInto(seen, *reader, 1);
    }
    options_.state = Must(readers.back()->State());
    return seen;
  }

  ReadOptions options_;
};

TEST_F(RanksTest, OneRanksStateResumesAnyNumberOfRanks) {
  options_.epoch = 3;
  std::vector<int64_t> seen;
  for (const auto& part : {Train(1, 50), Train(3, 50), Train(1, 100), Train(4)})
    seen.insert(seen.end(), part.begin(), part.end());
  std::vector<int64_t> all(kCount);
  std::iota(all.begin(), all.end(), 0);
  std::ranges::sort(seen);
  EXPECT_EQ(seen, all);
  EXPECT_EQ(Must(EpochOfState(options_.state)), 3);
}

TEST_F(RanksTest, AnOrderedEpochGoesOnInItsOrderWithMoreWorkers) {
  options_.ordered = true;
  const std::vector<int64_t> undisturbed = Train(1);
  ASSERT_EQ(std::ssize(undisturbed), kCount);
  options_.state.clear();
  std::vector<int64_t> seen = Train(2, 101);
  cluster.AddWorker();
  std::ranges::copy(Train(1), std::back_inserter(seen));
  EXPECT_EQ(seen, undisturbed);
}

}  // namespace
}  // namespace feedline
