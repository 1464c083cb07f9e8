#include <array>
#include <stdexcept>

#include "feedline/rpc_client.h"
#include "feedline/stream.h"
#include "reactor/net/address.h"
#include "support/kinds_server.h"
#include "support/next_message.h"

namespace feedline {
namespace {

class StreamReaderTest : public testing::Test {
 protected:
  struct Upload {
    StreamReader<Note> requests;
    Call<Note> call;
  };

  void ServeUploads() {
    server_.service().Handle(
        ClientStreamingMethod<Note, Note>{.path = kUpload.path, .max_request_bytes = 100},
        [this](auto requests, auto call) { uploads_.Put({std::move(requests), std::move(call)}); });
    server_.Start();
  }

  // Sends bytes that need be no Note, and returns how the call ends.
  absl::Status SendRaw(const char* path, const std::vector<std::string>& messages) {
    const auto stream = OpenStream(WrapChannel(server_.channel()),
                                   BidiStreamingMethod<absl::Cord, absl::Cord>{path});
    for (const std::string& message : messages) stream.requests.Write(absl::Cord(message));
    stream.requests.End();
    return NextOf(stream.responses).get().status();
  }

  Handover<Upload> uploads_;
  KindsServer server_;
  grpc::ClientContext context_;
  Note reply_;
};

void ServeJoiner(Service& service) {
  service.Handle(kUpload, [](const auto& requests, auto call) {
    requests.ReadEach(
        [joined = std::string(), call = std::move(call)](const absl::StatusOr<Note>& note) mutable {
          if (note.ok()) {
            joined += note->text();
          } else if (absl::IsOutOfRange(note.status())) {
            std::move(call).Finish(NoteOf(joined));
          }
        });
  });
}

TEST_F(StreamReaderTest, AClientStreamingMethodRepliesAfterTheClientHasFinished) {
  ServeJoiner(server_.service());
  server_.Start();
  const auto upload = server_.stub().Upload(&context_, &reply_);
  for (const std::string& text : Numerals(4)) upload->Write(NoteOf(text));
  upload->WritesDone();
  EXPECT_TRUE(IsOk(StatusOf(upload->Finish())));
  EXPECT_EQ(reply_.text(), "0123");
}

TEST_F(StreamReaderTest, ItMayRefuseBeforeTheClientHasFinished) {
  ServeUploads();
  const auto upload = server_.stub().Upload(&context_, &reply_);
  Upload served = uploads_.Take();
  auto pending = NextOf(served.requests);
  std::move(served.call).Fail(absl::PermissionDeniedError("Not yours."));
  EXPECT_TRUE(Fails(StatusOf(upload->Finish()), Code::kPermissionDenied, "Not yours."));
  EXPECT_TRUE(Fails(pending.get(), Code::kCancelled));
}

TEST_F(StreamReaderTest, ADroppedUploadIsCancelled) {
  ServeUploads();
  const auto upload = server_.stub().Upload(&context_, &reply_);
  uploads_.Take();
  EXPECT_TRUE(Fails(StatusOf(upload->Finish()), Code::kCancelled, "dropped"));
}

TEST_F(StreamReaderTest, AnUploadThatIsCutShortNeverLooksWhole) {
  ServeUploads();
  for (int round = 0; round < 300; ++round) {
    grpc::ClientContext context;
    const auto upload = server_.stub().Upload(&context, &reply_);
    const Upload served = uploads_.Take();
    upload->Write(NoteOf("part"));
    ASSERT_TRUE(IsOk(NextOf(served.requests).get()));
    // The read waits for the cancellation in one round, and races it in the next.
    if (round % 2 == 0) context.TryCancel();
    auto next = NextOf(served.requests);
    context.TryCancel();
    ASSERT_TRUE(Fails(next.get(), Code::kCancelled));
    ASSERT_TRUE(Eventually([&served] { return served.call.cancelled(); }));
  }
}

TEST_F(StreamReaderTest, NorDoesOneWhoseConnectionBreaks) {
  ServeUploads();
  const auto upload = server_.stub().Upload(&context_, &reply_);
  const Upload served = uploads_.Take();
  auto next = NextOf(served.requests);
  CutConnections(Must(HostPort::Parse(server_.address())));
  EXPECT_TRUE(Fails(next.get(), Code::kCancelled));
}

TEST_F(StreamReaderTest, NorDoesOneWithinTheProcess) {
  ServeUploads();
  const auto stub = kinds::Kinds::NewStub(server_.grpc_server().InProcessChannel({}));
  for (int round = 0; round < 100; ++round) {
    grpc::ClientContext context;
    const auto upload = stub->Upload(&context, &reply_);
    const Upload served = uploads_.Take();
    if (round % 2 == 0) context.TryCancel();
    auto next = NextOf(served.requests);
    context.TryCancel();
    ASSERT_TRUE(Fails(next.get(), Code::kCancelled)) << round;
  }
}

TEST_F(StreamReaderTest, NorDoesOneWithAMessageAboveTheGrpcServersOwnLimit) {
  ServeUploads();
  const Note too_long = NoteOf(std::string(size_t{5} << 20U, 'x'));
  for (int round = 0; round < 20; ++round) {
    grpc::ClientContext context;
    const auto upload = server_.stub().Upload(&context, &reply_);
    const Upload served = uploads_.Take();
    auto next = NextOf(served.requests);
    upload->WriteLast(too_long, {});
    ASSERT_TRUE(Fails(next.get(), Code::kCancelled)) << round;
    ASSERT_TRUE(Fails(StatusOf(upload->Finish()), Code::kResourceExhausted));
  }
}

TEST_F(StreamReaderTest, ATwoWayMethodGoesOnWritingAfterTheClientHasFinished) {
  server_.service().Handle(kChat, [](const auto& requests, const auto& call) {
    requests.ReadEach([call](const absl::StatusOr<Note>& note) {
      call.Write(note.value_or(NoteOf("bye")));
      if (!note.ok()) call.End();
    });
  });
  server_.Start();
  const auto chat = server_.stub().Chat(&context_);
  chat->Write(NoteOf("hello"));
  ASSERT_TRUE(chat->Read(&reply_));
  EXPECT_EQ(reply_.text(), "hello");
  chat->WritesDone();
  EXPECT_THAT(ReadRest(*chat), testing::ElementsAre("bye"));
  EXPECT_TRUE(IsOk(StatusOf(chat->Finish())));
}

TEST_F(StreamReaderTest, ASecondReadAtOnceIsRefusedAndTheFirstGoesOn) {
  ServeUploads();
  const auto upload = server_.stub().Upload(&context_, &reply_);
  const Upload served = uploads_.Take();
  auto first = NextOf(served.requests);
  EXPECT_TRUE(Fails(NextOf(served.requests).get(), Code::kFailedPrecondition, "under way"));
  upload->Write(NoteOf("heard"));
  EXPECT_EQ(Must(first.get()).text(), "heard");
}

TEST_F(StreamReaderTest, ARequestThatIsTooLongEndsTheStream) {
  ServeUploads();
  const auto upload = server_.stub().Upload(&context_, &reply_);
  Upload served = uploads_.Take();
  for (const size_t length : {98, 99}) upload->Write(NoteOf(std::string(length, 'x')));
  EXPECT_TRUE(IsOk(NextOf(served.requests).get()));
  EXPECT_TRUE(Fails(NextOf(served.requests).get(), Code::kInvalidArgument));
  std::move(served.call).Finish(NoteOf("as if nothing had happened"));
  EXPECT_TRUE(Fails(StatusOf(upload->Finish()), Code::kInvalidArgument, "at most 100"));
}

TEST_F(StreamReaderTest, ARequestThatIsMalformedOrMissingIsRefusedByName) {
  ServeJoiner(server_.service());
  server_.service().Handle(kDownload, [](const auto&, const auto&) { ADD_FAILURE(); });
  server_.Start();
  for (const char* path : {kUpload.path, kDownload.path})
    EXPECT_TRUE(Fails(SendRaw(path, {"\xff"}), Code::kInvalidArgument, "kinds.Note"));
  EXPECT_TRUE(Fails(SendRaw(kDownload.path, {}), Code::kInvalidArgument, "no request"));
}

TEST_F(StreamReaderTest, AHandlerOrACallbackThatThrowsCancelsItsCallAndLetsTheServerStop) {
  Handover<StreamingCall<Note>> kept;
  server_.service().Handle(kAsk, [](const auto&, auto) { throw std::runtime_error("ask"); });
  server_.service().Handle(kDownload, [&kept](const auto&, const auto& call) {
    kept.Put(call);
    throw std::runtime_error("download");
  });
  server_.service().Handle(kChat, [&kept](const auto& requests, const auto& call) {
    kept.Put(call);
    requests.Read([](const auto&) { throw std::runtime_error("read"); });
  });
  server_.Start();
  for (const char* path : {kAsk.path, kDownload.path, kChat.path})
    EXPECT_TRUE(Fails(SendRaw(path, {""}), Code::kCancelled)) << path;
  server_.Stop();
}

TEST_F(StreamReaderTest, EveryKindOfMethodServesRawBytes) {
  using Raw = absl::Cord;
  Service& service = server_.service();
  service.Handle(Method<Raw, Raw>{kAsk.path},
                 [](const Raw& bytes, Call<Raw> call) { std::move(call).Finish(bytes); });
  service.Handle(
      ClientStreamingMethod<Raw, Raw>{kUpload.path}, [](const auto& requests, auto call) {
        requests.Read([call = std::move(call)](const absl::StatusOr<Raw>& bytes) mutable {
          std::move(call).Finish(bytes);
        });
      });
  service.Handle(ServerStreamingMethod<Raw, Raw>{kDownload.path},
                 [](const Raw& bytes, const auto& call) {
                   call.Write(bytes);
                   call.End();
                 });
  service.Handle(BidiStreamingMethod<Raw, Raw>{kChat.path},
                 [](const auto& requests, const auto& call) {
                   requests.Read([call](const absl::StatusOr<Raw>& bytes) {
                     call.Write(bytes.value());
                     call.End();
                   });
                 });
  server_.Start();

  for (const size_t length : {0, 10, 10'000}) {
    const Note note = NoteOf(std::string(length, 'x'));
    std::array<grpc::ClientContext, 4> contexts;
    Note answer = NoteOf("unset");
    EXPECT_TRUE(server_.stub().Ask(&contexts.at(0), note, &answer).ok());
    EXPECT_EQ(answer.text(), note.text());
    const auto upload = server_.stub().Upload(&contexts.at(1), &reply_);
    upload->Write(note);
    EXPECT_TRUE(upload->Finish().ok());
    EXPECT_EQ(reply_.text(), note.text());
    EXPECT_THAT(ReadRest(*server_.stub().Download(&contexts.at(2), note)),
                testing::ElementsAre(note.text()));
    const auto chat = server_.stub().Chat(&contexts.at(3));
    chat->Write(note);
    EXPECT_THAT(ReadRest(*chat), testing::ElementsAre(note.text()));
  }
}

}  // namespace
}  // namespace feedline
