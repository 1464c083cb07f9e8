#include "client/links/label_book.h"

#include <vector>

#include "support/testing.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

RecordRun RunOfOnes(int64_t first, uint32_t count) { return {1, first, count, count}; }

// Each element holds the one record at its offset.
wire::StreamResponse FrameOf(const std::vector<int64_t>& offsets, int64_t reported = 0) {
  wire::StreamResponse frame;
  frame.set_reported(reported);
  for (const int64_t offset : offsets) {
    frame.add_labels(1);
    PackRuns({RunOfOnes(offset, 1)}, *frame.mutable_labels());
  }
  return frame;
}

TEST(LabelBookTest, KeepsWhatWasTakenByAcknowledgementUntilItIsReported) {
  LabelBook book;
  ASSERT_TRUE(book.Add(FrameOf({0, 1, 2}), 3));
  ASSERT_TRUE(book.Add(FrameOf({3, 4}), 2));
  EXPECT_THAT(book.Unreported(), IsEmpty());
  book.Take(2);
  book.Take(4);
  ASSERT_TRUE(book.Add(FrameOf({}, /*reported=*/1), 0));
  EXPECT_THAT(book.Unreported(), ElementsAre(RunOfOnes(0, 2), RunOfOnes(2, 2)));
  ASSERT_TRUE(book.Add(FrameOf({}, /*reported=*/2), 0));
  EXPECT_THAT(book.Unreported(), ElementsAre(RunOfOnes(2, 2)));
}

TEST(LabelBookTest, AfterARestartOnlyALaterElementsReportCoversWhatWasTaken) {
  LabelBook book;
  ASSERT_TRUE(book.Add(FrameOf({0, 1, 2}), 3));
  book.Take(2);
  book.Restart(0);
  ASSERT_TRUE(book.Add(FrameOf({7, 8}), 2));
  book.Take(1);
  book.Take(2);
  EXPECT_THAT(book.Unreported(), ElementsAre(RunOfOnes(0, 2), RunOfOnes(7, 1), RunOfOnes(8, 1)));
  ASSERT_TRUE(book.Add(FrameOf({}, /*reported=*/1), 0));
  EXPECT_THAT(book.Unreported(), ElementsAre(RunOfOnes(8, 1)));
}

TEST(LabelBookTest, RefusesLabelsThatDoNotFitTheElements) {
  LabelBook book;
  EXPECT_TRUE(book.Add(FrameOf({}), 2));
  EXPECT_FALSE(book.Add(FrameOf({0, 1}), 1));
  EXPECT_FALSE(book.Add(FrameOf({0, 1}), 3));
  for (const uint64_t runs : {uint64_t{2}, (uint64_t{1} << 62U) + 1}) {
    wire::StreamResponse frame = FrameOf({0});
    frame.set_labels(0, runs);
    EXPECT_FALSE(book.Add(frame, 1));
  }
  EXPECT_FALSE(book.in_use());
  EXPECT_TRUE(book.Add(FrameOf({0}), 1));
  EXPECT_FALSE(book.Add(FrameOf({}), 1));
}

}  // namespace
}  // namespace feedline
