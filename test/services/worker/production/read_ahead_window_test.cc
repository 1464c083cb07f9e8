#include "services/worker/production/read_ahead_window.h"

#include "support/testing.h"

namespace feedline {
namespace {

void Cycle(ReadAheadWindow& window, absl::Duration pause) {
  window.OnFull(1000, absl::Time());
  window.OnRoom(absl::Time() + pause);
}

TEST(ReadAheadWindowTest, SlowPipelineOrSlowReaderKeepsItAtOneElement) {
  ReadAheadWindow window;
  for (int i = 0; i < 100; ++i) window.OnStarved();
  for (int i = 0; i < 100; ++i) Cycle(window, ReadAheadWindow::kShortPause);
  EXPECT_LE(window.bytes(), 1000);
}

TEST(ReadAheadWindowTest, StarvingAfterAPauseDoublesItOnce) {
  ReadAheadWindow window;
  Cycle(window, absl::Seconds(1));
  window.OnStarved();
  window.OnStarved();
  EXPECT_EQ(window.bytes(), 2000);
}

TEST(ReadAheadWindowTest, FastReadersGrowItToTheCapAndALullShrinksIt) {
  ReadAheadWindow window;
  for (int i = 0; i < 100; ++i) Cycle(window, absl::Milliseconds(1));
  EXPECT_EQ(window.bytes(), ReadAheadWindow::kMaxBytes);
  Cycle(window, absl::Minutes(1));
  EXPECT_EQ(window.bytes(), ReadAheadWindow::kMaxBytes / 2);
}

}  // namespace
}  // namespace feedline
