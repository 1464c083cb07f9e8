#include "services/dispatcher/tables/job_table.h"

#include <random>
#include <set>

#include "support/testing.h"

namespace feedline {
namespace {

TEST(OrdinalSetTest, AgreesWithAPlainSetAndMergesNeighbours) {
  std::minstd_rand random(1);
  OrdinalSet ranges;
  std::set<int64_t> plain;
  while (plain.size() < 40) {
    const auto value = static_cast<int64_t>(random() % 40);
    ranges.Insert(value);
    plain.insert(value);
    for (int64_t i = -1; i <= 40; ++i) ASSERT_EQ(ranges.Contains(i), plain.contains(i));
  }
  EXPECT_EQ(ranges.ranges().size(), 1);
  ranges.Insert(INT64_MAX);
  ranges.Insert(INT64_MIN);
  EXPECT_EQ(ranges.ranges().size(), 3);
}

}  // namespace
}  // namespace feedline
