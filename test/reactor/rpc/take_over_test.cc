#include "feedline/service.h"
#include "support/generated_kinds.h"

namespace feedline {
namespace {

class TakeOverTest : public testing::Test {
 protected:
  static void AnswerOnce(const Note& /*request*/, Call<Note> call) {
    std::move(call).Finish(NoteOf("reactor"));
  }

  static constexpr auto kStreamOnce = [](const auto& /*requests*/, const auto& call) {
    call.Write(NoteOf("reactor"));
    call.End();
  };

  void Start(grpc::Service& generated) {
    server_.AlsoServe(generated);
    server_.Start();
  }

  // The first text that each method answers with, in the order of the .proto file.
  std::vector<std::string> CallEach() {
    std::array<grpc::ClientContext, 4> contexts;
    std::array<Note, 4> replies;
    server_.stub().Ask(&contexts.at(0), Note(), &replies.at(0));
    const auto upload = server_.stub().Upload(&contexts.at(1), &replies.at(1));
    upload->WritesDone();
    upload->Finish();
    server_.stub().Download(&contexts.at(2), NoteOf("generated"))->Read(&replies.at(2));
    const auto chat = server_.stub().Chat(&contexts.at(3));
    chat->Write(NoteOf("generated"));
    chat->Read(&replies.at(3));
    return {replies[0].text(), replies[1].text(), replies[2].text(), replies[3].text()};
  }

  GeneratedKinds generated_;
  kinds::Kinds::CallbackService unimplemented_;
  KindsServer server_;
  Service& service_ = server_.service();
};

TEST_F(TakeOverTest, OneMethodMovesAndTheOthersStay) {
  ASSERT_TRUE(IsOk(service_.TakeOver(generated_, kDownload, kStreamOnce)));
  Start(generated_);
  EXPECT_THAT(CallEach(), testing::ElementsAre("generated", "0", "reactor", "generated"));
}

TEST_F(TakeOverTest, EveryKindMovesFromACallbackServiceToo) {
  ASSERT_TRUE(IsOk(service_.TakeOver(unimplemented_, kAsk, AnswerOnce)));
  ASSERT_TRUE(IsOk(service_.TakeOver(unimplemented_, kUpload, [](const auto&, Call<Note> call) {
    AnswerOnce({}, std::move(call));
  })));
  ASSERT_TRUE(IsOk(service_.TakeOver(unimplemented_, kDownload, kStreamOnce)));
  ASSERT_TRUE(IsOk(service_.TakeOver(unimplemented_, kChat, kStreamOnce)));
  Start(unimplemented_);
  EXPECT_THAT(CallEach(), testing::Each("reactor"));
}

TEST_F(TakeOverTest, CloseStopsOnlyTheMethodsThatMoved) {
  ASSERT_TRUE(IsOk(service_.TakeOver(generated_, kAsk, AnswerOnce)));
  Start(generated_);
  EXPECT_THAT(CallEach(), testing::ElementsAre("reactor", "0", "generated", "generated"));
  service_.Close();
  EXPECT_THAT(CallEach(), testing::ElementsAre("", "0", "generated", "generated"));
}

TEST_F(TakeOverTest, AWrongPathOrKindIsRefusedAndChangesNothing) {
  EXPECT_TRUE(Fails(service_.TakeOver(generated_, Method<Note, Note>{"/Kinds/Ask"}, AnswerOnce),
                    Code::kNotFound, "no method /Kinds/Ask"));
  EXPECT_TRUE(Fails(service_.TakeOver(generated_, Method<Note, Note>{kDownload.path}, AnswerOnce),
                    Code::kInvalidArgument, "as a ServerStreamingMethod"));
  Start(generated_);
  EXPECT_THAT(CallEach(), testing::ElementsAre("generated", "0", "generated", "generated"));
}

}  // namespace
}  // namespace feedline
