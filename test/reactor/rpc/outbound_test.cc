#include "feedline/rpc_client.h"
#include "support/generated_kinds.h"
#include "support/next_message.h"

namespace feedline {
namespace {

// A client calls the front, whose handler calls the back on its behalf.
class OnBehalfTest : public testing::Test {
 protected:
  OnBehalfTest() {
    back_.service().Handle(kAsk, asks_.Handler());
    back_.service().Handle(kDownload, downloads_.Handler());
    back_.Start();
    const Channel back = Must(NewChannel(back_.address()));
    front_.service().Handle(kAsk, [this, back](const Note& request, Call<Note> call) {
      const CallOptions options = OnBehalfOf(call);
      client_.Send(back, kAsk, request, options,
                   [call = std::move(call)](const absl::StatusOr<Note>& answer) mutable {
                     std::move(call).Finish(answer);
                   });
    });
    front_.service().Handle(kDownload, [back](const Note& request, const auto& call) {
      OpenStream(back, kDownload, request, OnBehalfOf(call))
          .ReadEach([call](const absl::StatusOr<Note>& note) {
            if (note.ok()) call.Write(*note);
          });
    });
    front_.Start();
    context_.set_deadline(absl::ToChronoTime(deadline_));
    context_.AddMetadata("authorization", "secret");
  }

  std::future<grpc::Status> AskFront() {
    return std::async(std::launch::async, [this] {
      Note reply;
      return front_.stub().Ask(&context_, Note(), &reply);
    });
  }

  void ExpectCarriedOn(const IncomingCall& call) {
    EXPECT_LT(absl::AbsDuration(call.deadline() - deadline_), absl::Minutes(10));
    EXPECT_EQ(call.metadata("authorization"), std::nullopt);
    EXPECT_FALSE(call.cancelled());
    context_.TryCancel();
    EXPECT_TRUE(Eventually([&call] { return call.cancelled(); }));
  }

  const absl::Time deadline_ = absl::Now() + absl::Hours(3);
  Handover<Call<Note>> asks_;
  Handover<StreamingCall<Note>> downloads_;
  EventLoop loop_{"front"};
  RpcClient client_{loop_};
  KindsServer back_;
  KindsServer front_;
  grpc::ClientContext context_;
};

TEST_F(OnBehalfTest, ACallCarriesOnTheDeadlineAndTheCancellation) {
  auto answer = AskFront();
  ExpectCarriedOn(asks_.Take());
  EXPECT_EQ(answer.get().error_code(), grpc::CANCELLED);
}

TEST_F(OnBehalfTest, SoDoesAStream) {
  const auto download = front_.stub().Download(&context_, {});
  ExpectCarriedOn(downloads_.Take());
}

TEST_F(OnBehalfTest, AnErrorKeepsItsDetailsThroughBothHops) {
  auto answer = AskFront();
  absl::Status error = absl::NotFoundError("Gone.");
  error.SetPayload("type.googleapis.com/kinds.Note", NoteOf("why").SerializeAsCord());
  asks_.Take().Fail(error);
  kinds::RichStatus rich;
  ASSERT_TRUE(rich.ParseFromString(answer.get().error_details()));
  ASSERT_EQ(rich.details_size(), 1);
  EXPECT_EQ(rich.details(0).value(), NoteOf("why").SerializeAsString());
}

TEST_F(OnBehalfTest, MetadataThatIsGivenArrives) {
  const auto responses =
      OpenStream(WrapChannel(back_.channel()), kDownload, Note(), {.metadata = {{"user", "ada"}}});
  EXPECT_EQ(downloads_.Take().metadata("user"), "ada");
}

TEST_F(OnBehalfTest, DroppingAStreamsHandlesCancelsItEvenAfterEnd) {
  std::optional responses = OpenStream(WrapChannel(back_.channel()), kDownload, Note(), {});
  const StreamingCall<Note> call = downloads_.Take();
  responses.reset();
  EXPECT_TRUE(Fails(OutcomeOf(call).get(), Code::kCancelled));
}

// Feedline's client, and a generated server.
class OutboundTest : public testing::Test {
 protected:
  Channel Start() {
    server_.AlsoServe(generated_);
    server_.Start();
    return WrapChannel(server_.channel());
  }

  GeneratedKinds generated_;
  KindsServer server_;
  const Channel channel_ = Start();
  EventLoop loop_{"client"};
  RpcClient client_{loop_};
};

TEST_F(OutboundTest, AnUploadEndsAfterAllOfItsMessagesAndThenHearsTheReply) {
  const auto upload = OpenStream(channel_, kUpload);
  for (const std::string& text : Numerals(1000)) upload.requests.Write(NoteOf(text));
  upload.requests.End();
  EXPECT_EQ(Must(NextOf(upload.responses).get()).text(), "1000");
  EXPECT_TRUE(Fails(NextOf(upload.responses).get(), Code::kOutOfRange));
  EXPECT_TRUE(IsOk(OutcomeOf(upload.requests).get()));
}

TEST_F(OutboundTest, ADownloadGivesItsMessagesAndThenTheErrorWithItsDetails) {
  const StreamReader<Note> responses = OpenStream(channel_, kDownload, NoteOf("twice"), {});
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Must(NextOf(responses).get()).text(), "twice");
  const absl::Status end = NextOf(responses).get().status();
  EXPECT_TRUE(Fails(end, Code::kNotFound, "No third."));
  EXPECT_EQ(end.GetPayload("type.googleapis.com/kinds.Note"), NoteOf("why").SerializeAsCord());
}

TEST_F(OutboundTest, AQueueCanBePipedToAServer) {
  const auto queue = std::make_shared<BoundedQueue<Note>>(100);
  const auto chat = OpenStream(channel_, kChat);
  chat.requests.PipeFrom(queue);
  queue->Push(NoteOf("hello"), 1);
  EXPECT_EQ(Must(NextOf(chat.responses).get()).text(), "hello");
  queue->Close();
  EXPECT_TRUE(Fails(NextOf(chat.responses).get(), Code::kOutOfRange));
}

TEST_F(OutboundTest, AnUploadThatEndsWithAnErrorGetsNoReply) {
  const auto upload = OpenStream(channel_, kUpload);
  upload.requests.Write(Note());
  upload.requests.End(absl::DataLossError("The file is damaged."));
  EXPECT_TRUE(Fails(NextOf(upload.responses).get(), Code::kDataLoss, "damaged"));
}

TEST_F(OutboundTest, AResponseThatDoesNotParseIsDataLoss) {
  const auto chat =
      OpenStream(channel_, BidiStreamingMethod<absl::Cord, kinds::RichStatus>{kChat.path});
  // A Note keeps this field as unknown. To a RichStatus it is a string that is not UTF-8.
  chat.requests.Write(absl::Cord("\x12\x01\xff"));
  EXPECT_TRUE(Fails(NextOf(chat.responses).get(), Code::kDataLoss, "kinds.RichStatus"));
}

TEST_F(OutboundTest, ACallTakesRawBytes) {
  const Method<absl::Cord, absl::Cord> raw{kAsk.path};
  EXPECT_EQ(Must(client_.SendAndWait(channel_, raw, absl::Cord(), {})),
            NoteOf("generated").SerializeAsCord());
}

TEST_F(OutboundTest, ADeadlineThatHasPassedIsNotRetriedOrTakenForNone) {
  const CallOptions late{.attempt_timeout = absl::Hours(1),
                         .retry_for = absl::InfiniteDuration(),
                         .deadline = absl::InfinitePast()};
  EXPECT_TRUE(Fails(client_.SendAndWait(channel_, kAsk, Note(), late), Code::kDeadlineExceeded));
  const auto chat = OpenStream(channel_, kChat, late);
  EXPECT_TRUE(Fails(NextOf(chat.responses).get(), Code::kDeadlineExceeded));
}

TEST_F(OutboundTest, TheDeadlineEndsRetriesThatWouldGoOnForEver) {
  KindsServer closed;
  closed.service().Handle(kAsk, [](const auto&, auto) {});
  closed.Start();
  closed.service().Close();
  const CallOptions options{.retry_for = absl::InfiniteDuration(),
                            .deadline = absl::Now() + absl::Milliseconds(50)};
  EXPECT_TRUE(Fails(client_.SendAndWait(WrapChannel(closed.channel()), kAsk, Note(), options),
                    Code::kDeadlineExceeded));
}

TEST_F(OutboundTest, WhatGrpcWouldCrashOnFailsTheCall) {
  const CallOptions malformed{.metadata = {{"Upper", "1"}}};
  for (const auto& [channel, options] : {std::pair(channel_, malformed), {nullptr, {}}}) {
    EXPECT_TRUE(Fails(client_.SendAndWait(channel, kAsk, Note(), options), Code::kInvalidArgument));
    const auto chat = OpenStream(channel, kChat, options);
    EXPECT_FALSE(chat.requests.Write(Note()));
    EXPECT_TRUE(Fails(NextOf(chat.responses).get(), Code::kInvalidArgument));
  }
  EXPECT_TRUE(Fails(NewChannel("no port"), Code::kInvalidArgument, "address"));
}

}  // namespace
}  // namespace feedline
