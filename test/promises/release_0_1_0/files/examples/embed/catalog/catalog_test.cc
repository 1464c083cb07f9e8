#include <gmock/gmock.h>
#include <grpcpp/grpcpp.h>

#include <string>
#include <vector>

#include "catalog/catalog_server.h"
#include "feedline/client.h"
#include "feedline/dispatcher.h"

namespace example {
namespace {

using testing::UnorderedElementsAre;

class CatalogTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_EQ(dispatcher_->Start(), absl::OkStatus()); }

  std::unique_ptr<CatalogServer> StartCatalog(const std::vector<std::string>& poems) {
    auto server = std::make_unique<CatalogServer>();
    EXPECT_EQ(server->Start(0, dispatcher_->BoundAddress()), absl::OkStatus());
    const auto stub = Catalog::NewStub(grpc::CreateChannel(
        "127.0.0.1:" + std::to_string(server->port()), grpc::InsecureChannelCredentials()));
    for (const std::string& poem : poems) {
      grpc::ClientContext context;
      AddRequest request;
      request.set_shelf("poems");
      request.set_text(poem);
      AddResponse response;
      EXPECT_TRUE(stub->Add(&context, request, &response).ok());
    }
    return server;
  }

  absl::StatusOr<std::vector<std::string>> ReadPoems(feedline::ReadOptions options = {}) {
    const auto client = feedline::NewClient({dispatcher_->BoundAddress()}).value();
    options.dataset_id =
        client->Register(feedline::CustomDataset{"poems"}.ToGraph(), {}, "", {}).value();
    const auto reader = client->Read(options).value();
    std::vector<std::string> poems;
    for (feedline::Tensors element;;) {
      const auto step = reader->Next(element, absl::InfiniteDuration());
      if (!step.ok()) return step.status();
      if (*step == feedline::Reader::Step::kEnd) return poems;
      poems.emplace_back(feedline::SplitValues(element[1]).value().at(0));
    }
  }

  const std::unique_ptr<feedline::DispatcherServer> dispatcher_ =
      feedline::NewDispatcherServer({}).value();
};

TEST_F(CatalogTest, ATrainerReadsWhatWasAddedOnTheSamePort) {
  const std::string epic(100'000, 'o');
  const auto catalog = StartCatalog({"haiku", "", epic});
  for (const char* transport : {"auto", "stream", "unary"})
    EXPECT_EQ(ReadPoems({.transport = transport}).value(),
              (std::vector<std::string>{"haiku", "", epic}));
}

TEST_F(CatalogTest, AnEpochCoversEveryCatalogThatHasNotLeft) {
  const auto first = StartCatalog({"ode"});
  auto second = StartCatalog({"sonnet", "elegy"});
  EXPECT_THAT(ReadPoems().value(), UnorderedElementsAre("ode", "sonnet", "elegy"));
  second.reset();
  EXPECT_THAT(ReadPoems().value(), UnorderedElementsAre("ode"));
}

TEST_F(CatalogTest, ThePlainDispatcherCannotSplitAShelf) {
  const auto catalog = StartCatalog({"ode"});
  EXPECT_THAT(ReadPoems({.sharding = feedline::ShardingPolicy::kDynamic}).status().message(),
              testing::HasSubstr("Environment::engine"));
}

}  // namespace
}  // namespace example
