#include "feedline/call.h"
#include "reactor/access/credentials_folder.h"
#include "reactor/text_file.h"
#include "support/download_fixture.h"
#include "support/temp_folder.h"

namespace feedline {
namespace {

class IncomingCallTest : public DownloadTest {
 protected:
  IncomingCallTest() { server_.service().Handle(kAsk, asks_.Handler()); }
  ~IncomingCallTest() override { server_.Stop(); }

  Call<Note> Ask() {
    server_.Start();
    return AskStartedServer();
  }

  Call<Note> AskStartedServer() {
    answered_ = std::async(std::launch::async, [this] {
                  return server_.stub().Ask(&context_, Note(), &reply_);
                }).share();
    return asks_.Take();
  }

  absl::Status Answer() { return StatusOf(answered_.get()); }

  void Introduce() {
    context_.AddMetadata("user", "ada");
    context_.AddMetadata("user", "grace");
    context_.AddMetadata("trace-bin", std::string("\0\xff", 2));
    context_.set_deadline(absl::ToChronoTime(deadline_));
  }

  void ExpectIntroduced(const IncomingCall& call) {
    EXPECT_EQ(call.metadata("user"), "ada");
    EXPECT_EQ(call.metadata().count("user"), 2);
    EXPECT_EQ(call.metadata("trace-bin"), std::string("\0\xff", 2));
    EXPECT_EQ(call.metadata("absent"), std::nullopt);
    // The wire rounds it to three digits.
    EXPECT_LT(absl::AbsDuration(call.deadline() - deadline_), absl::Minutes(10));
    EXPECT_THAT(call.peer(), testing::HasSubstr("127.0.0.1"));
    EXPECT_FALSE(call.authentication().uses_tls);
  }

  static std::string ValueIn(const std::multimap<grpc::string_ref, grpc::string_ref>& metadata,
                             const char* key) {
    const auto found = metadata.find(key);
    return found == metadata.end() ? "" : std::string(found->second.data(), found->second.size());
  }

  const absl::Time deadline_ = absl::Now() + absl::Hours(3);
  Handover<Call<Note>> asks_;
  Note reply_;
  std::shared_future<grpc::Status> answered_;
};

absl::Status WithPayload(absl::Status status, std::string_view type, const std::string& bytes) {
  status.SetPayload(absl::StrCat("type.googleapis.com/", type), absl::Cord(bytes));
  return status;
}

TEST_F(IncomingCallTest, ACallTellsOfItsCallerEvenOnceCancelled) {
  Introduce();
  const Call<Note> call = Ask();
  ExpectIntroduced(call);
  context_.TryCancel();
  EXPECT_TRUE(Eventually([&call] { return call.cancelled(); }));
  server_.Stop();
  ExpectIntroduced(call);
}

TEST_F(IncomingCallTest, SoDoesAStream) {
  Introduce();
  const StreamingCall<Note> call = Begin();
  ExpectIntroduced(call);
  context_.TryCancel();
  OutcomeOf(call).wait();
  server_.Stop();
  ExpectIntroduced(call);
}

TEST_F(IncomingCallTest, ACallWithoutADeadlineHasAnInfiniteOne) {
  EXPECT_EQ(Ask().deadline(), absl::InfiniteFuture());
}

TEST_F(IncomingCallTest, AHandleThatHasMovedStillTellsButCannotAnswer) {
  Introduce();
  std::vector<Call<Note>> calls;
  calls.push_back(Ask());
  Call<Note> moved = std::move(calls.front());
  ExpectIntroduced(calls.front());
  std::move(calls.front()).Finish(NoteOf("from the old handle"));
  calls.clear();
  std::move(moved).Finish(NoteOf("from the new one"));
  EXPECT_TRUE(IsOk(Answer()));
  EXPECT_EQ(reply_.text(), "from the new one");
}

TEST_F(IncomingCallTest, MutualTlsNamesTheCaller) {
  const TempFolder folder;
  Must(MakeCredentialsFolder(folder.path() / "tls"));
  const std::string certificate = Must(ReadTextFile(folder.path() / "tls/cert.pem", 100'000));
  const std::string key = Must(ReadTextFile(folder.path() / "tls/key.pem", 100'000));
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = certificate;
  options.pem_key_cert_pairs.push_back({key, certificate});
  server_.Start(grpc::SslServerCredentials(options),
                grpc::SslCredentials({certificate, key, certificate}));
  const Authentication proved = AskStartedServer().authentication();
  EXPECT_TRUE(proved.uses_tls);
  EXPECT_THAT(proved.identities, testing::Contains("feedline"));
  EXPECT_THAT(proved.properties, testing::Contains(testing::Pair("x509_common_name", "feedline")));
}

TEST_F(IncomingCallTest, MetadataReachesTheClientOfACall) {
  Call<Note> call = Ask();
  EXPECT_TRUE(IsOk(call.AddInitialMetadata("shard", "7")));
  EXPECT_TRUE(IsOk(call.AddTrailingMetadata("cost-bin", "\xff")));
  std::move(call).Finish(Note());
  EXPECT_TRUE(IsOk(Answer()));
  EXPECT_EQ(ValueIn(context_.GetServerInitialMetadata(), "shard"), "7");
  EXPECT_EQ(ValueIn(context_.GetServerTrailingMetadata(), "cost-bin"), "\xff");
}

TEST_F(IncomingCallTest, AStreamSendsItsInitialMetadataOnceAndBeforeAnyMessage) {
  const StreamingCall<Note> call = Begin();
  EXPECT_TRUE(IsOk(call.AddInitialMetadata("shard", "7")));
  call.SendInitialMetadata();
  download_->WaitForInitialMetadata();
  EXPECT_EQ(ValueIn(context_.GetServerInitialMetadata(), "shard"), "7");
  call.SendInitialMetadata();
  EXPECT_TRUE(Fails(call.AddInitialMetadata("late", "1"), Code::kFailedPrecondition, "'late'"));
  EXPECT_TRUE(IsOk(call.AddTrailingMetadata("count", "0")));
  call.End();
  EXPECT_TRUE(IsOk(Ending()));
  EXPECT_EQ(ValueIn(context_.GetServerTrailingMetadata(), "count"), "0");
  server_.Stop();
  call.SendInitialMetadata();
  EXPECT_TRUE(Fails(call.AddTrailingMetadata("late", "1"), Code::kFailedPrecondition));
}

TEST_F(IncomingCallTest, AWriteSendsTheInitialMetadataToo) {
  const StreamingCall<Note> call = Begin();
  call.Write(Note());
  call.SendInitialMetadata();
  EXPECT_TRUE(Fails(call.AddInitialMetadata("late", "1"), Code::kFailedPrecondition));
}

TEST_F(IncomingCallTest, MetadataThatGrpcWouldAbortOnIsRefused) {
  Call<Note> call = Ask();
  for (const char* key : {"", "Upper", "a b", ":path", "grpc-status", "te"})
    EXPECT_TRUE(Fails(call.AddInitialMetadata(key, "1"), Code::kInvalidArgument)) << key;
  EXPECT_TRUE(Fails(call.AddTrailingMetadata("text", "a\nb"), Code::kInvalidArgument, "-bin"));
  EXPECT_TRUE(Fails(call.AddTrailingMetadata("long", std::string(3000, 'x')),
                    Code::kResourceExhausted, "2048"));
  std::move(call).Finish(Note());
  EXPECT_TRUE(IsOk(Answer()));
}

TEST_F(IncomingCallTest, FailWithOkIsAnInternalError) {
  Ask().Fail(absl::OkStatus());
  EXPECT_TRUE(Fails(Answer(), Code::kInternal, "Fail with OK"));
}

TEST_F(IncomingCallTest, ABufferThatWasNeverFilledIsAnEmptyResponse) {
  grpc::ByteBuffer unfilled;
  Ask().FinishEncoded(unfilled);
  EXPECT_TRUE(IsOk(Answer()));
}

TEST_F(IncomingCallTest, PayloadsReachTheClientAsTheDetailsOfARichStatus) {
  Ask().Fail(
      WithPayload(absl::NotFoundError("Gone."), "kinds.Note", NoteOf("why").SerializeAsString()));
  kinds::RichStatus rich;
  ASSERT_TRUE(rich.ParseFromString(answered_.get().error_details()));
  EXPECT_EQ(rich.code(), grpc::NOT_FOUND);
  EXPECT_EQ(rich.message(), "Gone.");
  Note why;
  ASSERT_EQ(rich.details_size(), 1);
  ASSERT_TRUE(rich.details(0).UnpackTo(&why));
  EXPECT_EQ(why.text(), "why");
}

TEST_F(IncomingCallTest, TheLargestStatusAndMetadataStayWithinWhatAClientAccepts) {
  const StreamingCall<Note> call = Begin();
  EXPECT_TRUE(IsOk(call.AddTrailingMetadata("t", std::string(2048 - 33, 'x'))));
  const absl::Status fitting =
      WithPayload(absl::NotFoundError(std::string(10'000, 'x')), "a", std::string(3000, '\xff'));
  call.End(WithPayload(fitting, "b", std::string(10'000, 'x')));
  const grpc::Status status = download_->Finish();
  EXPECT_TRUE(Fails(StatusOf(status), Code::kNotFound, "[details past 3 KiB were left out]"));
  kinds::RichStatus rich;
  ASSERT_TRUE(rich.ParseFromString(status.error_details()));
  EXPECT_EQ(rich.message(), status.error_message());
  EXPECT_EQ(rich.details_size(), 1);
  EXPECT_LT(status.error_message().size() + status.error_details().size() * 4 / 3 + 2048, 8000);
}

}  // namespace
}  // namespace feedline
