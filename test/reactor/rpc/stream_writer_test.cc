#include <atomic>
#include <chrono>
#include <thread>

#include "feedline/stream.h"
#include "support/download_fixture.h"

namespace feedline {
namespace {

using StreamWriterTest = DownloadTest;

TEST_F(StreamWriterTest, EndDeliversAllThatWasWrittenThoughTheHandleIsGone) {
  {
    const StreamingCall<Note> call = Begin();
    for (const std::string& text : Numerals(20'000)) ASSERT_TRUE(call.Write(NoteOf(text)));
    call.End();
  }
  EXPECT_EQ(Received(), Numerals(20'000));
  EXPECT_TRUE(IsOk(Ending()));
}

TEST_F(StreamWriterTest, AHandlerMayWriteAndEndBeforeItReturns) {
  server_.service().Handle(kChat, [](const auto& /*requests*/, const auto& call) {
    for (const std::string& text : Numerals(3)) call.Write(NoteOf(text));
    call.End();
  });
  server_.Start();
  const auto chat = server_.stub().Chat(&context_);
  EXPECT_EQ(ReadRest(*chat), Numerals(3));
  EXPECT_TRUE(IsOk(StatusOf(chat->Finish())));
}

TEST_F(StreamWriterTest, AnErrorArrivesAfterTheMessagesBeforeIt) {
  const StreamingCall<Note> call = Begin();
  call.Write(StallingNote());
  call.Write(NoteOf("last"));
  call.End(absl::NotFoundError("No more."));
  EXPECT_THAT(Received(), testing::ElementsAre(testing::SizeIs(1 << 20), "last"));
  EXPECT_TRUE(Fails(Ending(), Code::kNotFound, "No more."));
  EXPECT_TRUE(Fails(OutcomeOf(call).get(), Code::kNotFound));
  EXPECT_FALSE(call.cancelled());
}

TEST_F(StreamWriterTest, NoMessageOfABurstWaitsForALaterWrite) {
  const StreamingCall<Note> call = Begin();
  for (int burst = 1; burst < 100; ++burst) {
    for (const std::string& text : Numerals(burst)) call.Write(NoteOf(text));
    for (const std::string& text : Numerals(burst)) {
      Note note;
      ASSERT_TRUE(download_->Read(&note));
      ASSERT_EQ(note.text(), text);
    }
  }
}

TEST_F(StreamWriterTest, TheFirstEndWinsAndLaterWritesAreRefused) {
  const StreamingCall<Note> call = Begin();
  call.Write(StallingNote());
  EXPECT_FALSE(call.ended());
  call.End();
  call.End(absl::InternalError("Too late."));
  EXPECT_TRUE(call.ended());
  EXPECT_FALSE(call.Write(NoteOf("late")));
  EXPECT_EQ(Received().size(), 1);
  EXPECT_TRUE(IsOk(Ending()));
}

TEST_F(StreamWriterTest, AbortGivesItsErrorWhenNothingIsOnItsWay) {
  Begin().Abort(absl::DataLossError("Broken."));
  EXPECT_TRUE(Fails(Ending(), Code::kDataLoss, "Broken."));
}

TEST_F(StreamWriterTest, AbortNeverLooksLikeSuccess) {
  Begin().Abort(absl::OkStatus());
  EXPECT_TRUE(Fails(Ending(), Code::kCancelled, "aborted"));
}

TEST_F(StreamWriterTest, AbortDropsWhatIsUnsentEvenAfterEnd) {
  const StreamingCall<Note> call = Begin();
  std::atomic<bool> sent = false;
  call.Write(StallingNote());
  call.Write(NoteOf("dropped"), [&sent] { sent = true; });
  call.End();
  call.Abort(absl::DataLossError("Broken."));
  EXPECT_TRUE(Fails(OutcomeOf(call).get(), Code::kDataLoss));
  EXPECT_THAT(Received(), testing::IsEmpty());
  EXPECT_TRUE(Fails(Ending(), Code::kCancelled));
  EXPECT_FALSE(sent);
}

TEST_F(StreamWriterTest, OnlyTheLastCopyToGoAbortsTheStream) {
  std::optional<StreamWriter<Note>> copy = Begin();
  EXPECT_FALSE(copy->ended());
  copy.reset();
  EXPECT_TRUE(Fails(Ending(), Code::kCancelled, "dropped"));
}

TEST_F(StreamWriterTest, AWriterThatNeitherReadsNorWritesHearsThatFiftyClientsLeft) {
  Serve();
  std::deque<grpc::ClientContext> contexts(50);
  std::vector<std::unique_ptr<grpc::ClientReader<Note>>> clients;
  std::vector<StreamingCall<Note>> calls;
  for (grpc::ClientContext& context : contexts) {
    clients.push_back(server_.stub().Download(&context, {}));
    calls.push_back(calls_.Take());
    EXPECT_FALSE(calls.back().cancelled());
  }
  for (grpc::ClientContext& context : contexts) context.TryCancel();
  for (const StreamingCall<Note>& call : calls) {
    EXPECT_TRUE(Fails(OutcomeOf(call).get(), Code::kCancelled));
    EXPECT_TRUE(call.cancelled());
    EXPECT_FALSE(call.Write(NoteOf("unheard")));
  }
}

TEST_F(StreamWriterTest, WritingPastTheLimitEndsTheStreamWithoutAGap) {
  const StreamingCall<Note> call = Begin({.max_unsent_bytes = size_t{3} << 20U});
  size_t accepted = 0;
  while (accepted < 100 && call.Write(StallingNote())) ++accepted;
  EXPECT_EQ(accepted, 3);
  EXPECT_EQ(Received().size(), 3);
  EXPECT_TRUE(Fails(Ending(), Code::kResourceExhausted, "max_unsent_bytes is 3145728"));
}

TEST_F(StreamWriterTest, EmptyMessagesCountAgainstTheLimit) {
  const StreamingCall<Note> call = Begin({.max_unsent_bytes = size_t{2} << 20U});
  call.Write(StallingNote());
  size_t accepted = 0;
  while (accepted < 100'000 && call.Write(Note())) ++accepted;
  EXPECT_THAT(accepted, testing::AllOf(testing::Gt(10'000), testing::Lt(100'000)));
}

TEST_F(StreamWriterTest, AWriterThatWaitsForEachMessageNeverMeetsTheLimit) {
  const StreamingCall<Note> call = Begin({.max_unsent_bytes = 1});
  std::function<void(int)> write = [&](int left) {
    if (left == 0) return call.End();
    call.Write(StallingNote(), [&write, left] { write(left - 1); });
  };
  write(5);
  EXPECT_EQ(Received().size(), 5);
  EXPECT_TRUE(IsOk(OutcomeOf(call).get()));
}

TEST_F(StreamWriterTest, AClientThatNeverReadsAfterEndIsCutOffAndItsMessagesFreed) {
  const StreamingCall<Note> call = Begin({.end_timeout = absl::Milliseconds(1)});
  const auto bytes = std::make_shared<std::string>(StallingNote().SerializeAsString());
  for (int i = 0; i < 3; ++i) call.WriteEncoded(absl::MakeCordFromExternal(*bytes, [bytes] {}));
  call.End();
  EXPECT_TRUE(Fails(OutcomeOf(call).get(), Code::kDeadlineExceeded, "end_timeout of 1ms"));
  EXPECT_TRUE(Eventually([&bytes] { return bytes.use_count() == 1; }));
  EXPECT_THAT(Received(), testing::IsEmpty());
  EXPECT_TRUE(Fails(Ending(), Code::kCancelled));
}

TEST_F(StreamWriterTest, AStreamThatIsStillDeliveringDoesNotHoldUpClose) {
  const StreamingCall<Note> call = Begin({.end_timeout = absl::InfiniteDuration()});
  call.Write(StallingNote());
  call.End();
  server_.Stop();
  EXPECT_TRUE(Fails(OutcomeOf(call).get(), Code::kCancelled));
}

TEST_F(StreamWriterTest, NorDoesItOutlastTheDeadlineOfShutdown) {
  const StreamingCall<Note> call = Begin({.end_timeout = absl::InfiniteDuration()});
  call.Write(StallingNote());
  call.End();
  server_.grpc_server().Shutdown(std::chrono::system_clock::now());
  EXPECT_TRUE(Fails(OutcomeOf(call).get(), Code::kCancelled));
}

TEST_F(StreamWriterTest, StreamsPastTheLimitAreRefusedUntilOneEnds) {
  const StreamingCall<Note> first = Begin({.max_streams = 1});
  grpc::ClientContext refused;
  EXPECT_TRUE(Fails(StatusOf(server_.stub().Download(&refused, {})->Finish()), Code::kUnavailable,
                    "max_streams of 1"));
  first.End();
  OutcomeOf(first).wait();
  grpc::ClientContext admitted;
  const auto second = server_.stub().Download(&admitted, {});
  calls_.Take().End();
  EXPECT_TRUE(IsOk(StatusOf(second->Finish())));
}

TEST_F(StreamWriterTest, AMessageOfTwoGibibytesEndsTheStreamAndNotTheProcess) {
  absl::Cord huge(std::string(size_t{1} << 20U, 'x'));
  while (huge.size() < size_t{2} << 30U) huge.Append(absl::Cord(huge));
  const StreamingCall<Note> call = Begin();
  call.Write(NoteOf("before"));
  EXPECT_FALSE(call.WriteEncoded(huge));
  EXPECT_THAT(Received(), testing::ElementsAre("before"));
  EXPECT_TRUE(Fails(Ending(), Code::kResourceExhausted, "2 GiB"));
}

TEST_F(StreamWriterTest, EndRacingAbortNeverGivesOkWithMessagesMissing) {
  Serve();
  for (int round = 0; round < 300; ++round) {
    grpc::ClientContext context;
    const auto download = server_.stub().Download(&context, {});
    const StreamingCall<Note> call = calls_.Take();
    const std::jthread writer([&call] {
      for (const std::string& text : Numerals(20)) call.Write(NoteOf(text));
      call.End();
    });
    const std::jthread spoiler([&call, round] {
      absl::SleepFor(absl::Microseconds(round * 3));
      call.Abort(absl::AbortedError("Spoiled."));
    });
    const std::vector<std::string> texts = ReadRest(*download);
    const int expected = download->Finish().ok() ? 20 : static_cast<int>(texts.size());
    ASSERT_EQ(texts, Numerals(expected));
    OutcomeOf(call).wait();
  }
}

}  // namespace
}  // namespace feedline
