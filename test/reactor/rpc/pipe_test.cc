#include <atomic>
#include <thread>

#include "feedline/bounded_queue.h"
#include "feedline/memory_budget.h"
#include "support/download_fixture.h"

namespace feedline {
namespace {

using PipeTest = DownloadTest;
using NoteQueue = BoundedQueue<Note>;

TEST_F(PipeTest, AProducerThatPausesWhenFullDeliversEverythingInOrder) {
  constexpr int kCount = 50'000;
  std::atomic<int> wakeups = 0;
  const auto queue = std::make_shared<NoteQueue>(1000, [&wakeups] {
    ++wakeups;
    wakeups.notify_one();
  });
  Begin().PipeFrom(queue);
  const std::jthread producer([&] {
    for (const std::string& text : Numerals(kCount)) {
      const int before = wakeups;
      if (!queue->Push(NoteOf(text), 10)) wakeups.wait(before);
    }
    queue->Close();
  });
  EXPECT_EQ(Received(), Numerals(kCount));
  EXPECT_TRUE(IsOk(Ending()));
  server_.Stop();
}

TEST_F(PipeTest, AClientThatDoesNotReadFillsTheQueueAndLaterGetsItsBacklogAndTheStatus) {
  const absl::Cord bytes = StallingNote().SerializeAsCord();
  const auto queue = std::make_shared<BoundedQueue<absl::Cord>>(3 * bytes.size());
  Begin().PipeFrom(queue);
  size_t pushed = 1;
  while (pushed < 100 && queue->Push(bytes, bytes.size())) ++pushed;
  // One is on its way.
  EXPECT_EQ(pushed, 4);
  queue->Close(absl::ResourceExhaustedError("Too slow."));
  EXPECT_EQ(Received().size(), 4);
  EXPECT_TRUE(Fails(Ending(), Code::kResourceExhausted, "Too slow."));
}

TEST_F(PipeTest, AbortingTheQueueDropsItsBacklogButStillGivesTheStatus) {
  const auto queue = std::make_shared<NoteQueue>(100);
  Begin().PipeFrom(queue);
  queue->Push(StallingNote(), 1);
  queue->Push(NoteOf("dropped"), 1);
  queue->Abort(absl::ResourceExhaustedError("Too slow."));
  EXPECT_EQ(Received().size(), 1);
  EXPECT_TRUE(Fails(Ending(), Code::kResourceExhausted));
}

TEST_F(PipeTest, AQueueThatIsClosedAlreadyIsDeliveredWhole) {
  const auto queue = std::make_shared<NoteQueue>(10'000);
  for (const std::string& text : Numerals(1000)) queue->Push(NoteOf(text), 1);
  queue->Close();
  // The pipe keeps more than this on its way.
  Begin({.max_unsent_bytes = 1}).PipeFrom(queue);
  EXPECT_EQ(Received(), Numerals(1000));
  EXPECT_TRUE(IsOk(Ending()));
}

TEST_F(PipeTest, AClientThatLeavesAbortsTheQueueAndThePipeLetsGoOfIt) {
  const auto queue = std::make_shared<NoteQueue>(100);
  Begin().PipeFrom(queue);
  context_.TryCancel();
  EXPECT_TRUE(Eventually([&queue] { return queue.use_count() == 1; }));
  EXPECT_TRUE(Fails(queue->end(), Code::kCancelled));
  EXPECT_FALSE(queue->Push(Note(), 1));
}

TEST_F(PipeTest, AClientThatNeverReadsAfterTheQueueClosesIsCutOff) {
  const auto queue = std::make_shared<NoteQueue>(100);
  Begin({.end_timeout = absl::Milliseconds(1)}).PipeFrom(queue);
  for (int i = 0; i < 3; ++i) queue->Push(StallingNote(), 1);
  queue->Close();
  EXPECT_TRUE(Eventually([&queue] { return queue.use_count() == 1; }));
  EXPECT_TRUE(Fails(queue->end(), Code::kDeadlineExceeded));
  EXPECT_EQ(queue->level().items, 0);
}

TEST_F(PipeTest, AnItemKeepsItsReservationUntilItIsSent) {
  struct Reserved {
    Note note;
    MemoryBudget::Reservation memory;
  };
  const auto budget = std::make_shared<MemoryBudget>(1000);
  const auto account = std::make_shared<MemoryBudget::Account>(budget);
  const auto queue = std::make_shared<BoundedQueue<Reserved>>(1000);
  Begin().PipeFrom(queue, &Reserved::note);
  queue->Push({StallingNote(), account->Overdraw(100)}, 100);
  EXPECT_EQ(queue->level().items, 0);
  EXPECT_EQ(budget->used(), 100);
  Note note;
  ASSERT_TRUE(download_->Read(&note));
  EXPECT_TRUE(Eventually([&budget] { return budget->used() == 0; }));
}

}  // namespace
}  // namespace feedline
