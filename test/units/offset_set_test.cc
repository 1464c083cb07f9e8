#include "units/offset_set.h"

#include <bitset>
#include <random>

#include "support/testing.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(OffsetSetTest, RangesThatTouchAreOneAndThoseWithAGapAreTwo) {
  OffsetSet set;
  set.Insert(2, 4);
  set.Insert(5, 7);
  set.Insert(9, 9);
  EXPECT_THAT(set.ranges(), ElementsAre(Pair(2, 4), Pair(5, 7)));
  set.Insert(4, 5);
  EXPECT_THAT(set.ranges(), ElementsAre(Pair(2, 7)));
  EXPECT_EQ(set.end(), 7);
}

TEST(OffsetSetTest, AgreesWithABitSet) {
  constexpr int64_t kSize = 16;
  std::mt19937 random(1);
  const auto bits_of = [](int64_t first, int64_t end) {
    return std::bitset<kSize>((1U << end) - (1U << first));
  };
  for (int trial = 0; trial < 100; ++trial) {
    OffsetSet set;
    std::bitset<kSize> bits;
    for (int inserts = trial % 6; inserts > 0; --inserts) {
      const auto first = static_cast<int64_t>(random() % kSize);
      const int64_t end = std::min(first + static_cast<int64_t>(random() % 5), kSize);
      set.Insert(first, end);
      bits |= bits_of(first, end);
    }
    ASSERT_EQ(set.size(), bits.count());
    for (int64_t end = 0; end <= kSize; ++end) {
      const OffsetSet others = set.Complement(end);
      std::bitset<kSize> other_bits;
      for (const auto& [from, to] : others.ranges()) other_bits |= bits_of(from, to);
      ASSERT_EQ(other_bits, ~bits & bits_of(0, end));
      for (int64_t first = 0; first <= end; ++first) {
        ASSERT_EQ(set.ContainsAny(first, end), (bits & bits_of(first, end)).any());
        ASSERT_EQ(set.ContainsAll(first, end), (~bits & bits_of(first, end)).none());
      }
    }
  }
}

}  // namespace
}  // namespace feedline
