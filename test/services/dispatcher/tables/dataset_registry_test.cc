#include "services/dispatcher/tables/dataset_registry.h"

#include <set>
#include <string>

#include "feedline/wire/structure.pb.h"
#include "support/testing.h"

namespace feedline {
namespace {

using Metadata = wire::DataServiceMetadata;

// A dictionary whose keys are serialized in the order given.
Metadata DictOf(const std::vector<std::string>& keys) {
  Metadata metadata;
  for (const std::string& key : keys) {
    wire::StructuredValue one;
    (*one.mutable_dict_value()->mutable_fields())[key].mutable_list_value();
    metadata.mutable_element_spec()->append(one.SerializeAsString());
  }
  return metadata;
}

class DatasetRegistryTest : public testing::Test {
 protected:
  absl::StatusOr<wire::DatasetId> Register(const std::string& id, const std::string& graph,
                                           const Metadata& metadata, bool replace = false) {
    return registry_->Register(
        {id, std::make_shared<std::string>(graph), metadata, TraitsOfGraph(graph), replace}, now_);
  }

  absl::StatusOr<wire::DatasetId> RegisterTemporary(const std::string& graph) {
    return registry_->Register({.graph = std::make_shared<std::string>(graph),
                                .traits = TraitsOfGraph(graph),
                                .temporary = true},
                               now_);
  }

  absl::Status Remove(const std::string& id, bool force = false) {
    wire::RemoveDatasetRequest request;
    request.set_dataset_id(id);
    request.set_force(force);
    return registry_->Remove(request);
  }

  // As if the process had died, with everything so far durable.
  void Restart(const std::string& graph) {
    const stored::Dataset saved = Must(registry_->Find("id"))->record;
    registry_ = std::make_unique<DatasetRegistry>(context_, 10'000);
    ASSERT_TRUE(registry_->Restore({saved}, {{"graph/0", std::make_shared<std::string>(graph)}}));
  }

  absl::Time now_ = absl::FromUnixSeconds(1);
  StateContext context_{.next_id = 1000, .changes = ChangeLog(/*enabled=*/true)};
  std::unique_ptr<DatasetRegistry> registry_ = std::make_unique<DatasetRegistry>(context_, 10'000);
};

TEST_F(DatasetRegistryTest, BuildThatTwiceEndsInADeathIsQuarantinedAlongWithItsCopies) {
  Must(Register("id", "poison", {}));
  for (int crash = 0; crash < 2; ++crash) {
    ASSERT_TRUE(IsOk(registry_->BeginBuild("id")));
    Restart("poison");
  }
  EXPECT_TRUE(Fails(registry_->BeginBuild("id"), Code::kFailedPrecondition, "quarantined"));
  EXPECT_TRUE(Fails(Register("", "poison", {}), Code::kFailedPrecondition, "quarantined"));
  EXPECT_TRUE(IsOk(Register("", "mended", {})));
  EXPECT_TRUE(IsOk(Register("try again", "poison", {})));
}

TEST_F(DatasetRegistryTest, DatasetThatWasBuiltSurvivesChanceDeaths) {
  Must(Register("id", "sound", {}));
  ASSERT_TRUE(IsOk(registry_->BeginBuild("id")));
  registry_->EndBuild("id", DatasetRegistry::BuildOutcome::kBuilt);
  for (int crash = 0; crash < DatasetRegistry::kCrashesIfEverBuilt; ++crash) {
    ASSERT_TRUE(IsOk(registry_->BeginBuild("id")));
    Restart("sound");
  }
  EXPECT_TRUE(Fails(registry_->BeginBuild("id"), Code::kFailedPrecondition, "10 times"));
}

TEST_F(DatasetRegistryTest, GeneratedIdsSkipThoseThatUsersChose) {
  Must(Register("1002", "chosen", {}));
  EXPECT_EQ(Must(Register("", "one", {})).dataset_id(), "1001");
  EXPECT_EQ(Must(Register("", "another", {})).dataset_id(), "1003");
}

TEST_F(DatasetRegistryTest, KnownIdTakesOnlyTheSamePipelineAndStructure) {
  Must(Register("id", "first", DictOf({"x", "y"})));
  EXPECT_TRUE(IsOk(Register("id", "first", DictOf({"y", "x"}))));
  EXPECT_TRUE(Fails(Register("id", "second", DictOf({"x", "y"})), Code::kInvalidArgument,
                    "another pipeline. Choose another dataset_id, pass replace=True"));
  EXPECT_EQ(*Must(registry_->Find("id"))->graph, "first");

  std::vector<Metadata> others = {DictOf({"x"}), Metadata(), DictOf({"x", "y"}),
                                  DictOf({"x", "y"})};
  others[2].set_cardinality(3);
  others[3].set_compression(Metadata::COMPRESSION_OFF);
  for (const Metadata& other : others) {
    EXPECT_TRUE(Fails(Register("id", "first", other), Code::kInvalidArgument,
                      "should have the same structure"));
  }
}

TEST_F(DatasetRegistryTest, RefusesWhatWouldPassItsMemoryLimit) {
  Must(Register("a", std::string(6000, 'g'), {}));
  EXPECT_TRUE(
      Fails(Register("b", std::string(6000, 'h'), {}), Code::kResourceExhausted, "memory_limit"));
  EXPECT_TRUE(IsOk(Register("a", std::string(6000, 'g'), {})));
  EXPECT_TRUE(IsOk(Register("b", "small", {})));
}

TEST_F(DatasetRegistryTest, EqualGraphsAreStoredOnceUnderIdsOfTheirOwn) {
  const std::string graph(6000, 'g');
  std::set<std::string> ids = {Must(Register("named", graph, {})).dataset_id()};
  for (int run = 0; run < 1000; ++run) ids.insert(Must(Register("", graph, {})).dataset_id());
  EXPECT_EQ(ids.size(), 1001);
  EXPECT_EQ(registry_->size(), 2);
  registry_->Collect(absl::ZeroDuration(), now_);
  for (const std::string& id : ids) EXPECT_EQ(*Must(registry_->Find(id))->graph, graph);

  const std::string one = *ids.begin();
  EXPECT_TRUE(Fails(Remove(one), Code::kFailedPrecondition, "registered 1000 times"));
  EXPECT_TRUE(Fails(Register(one, "other", {}, true), Code::kInvalidArgument, "Choose a name"));
  EXPECT_TRUE(IsOk(Remove(one, /*force=*/true)));
  EXPECT_TRUE(IsOk(registry_->Find("named")));
  EXPECT_EQ(registry_->size(), 1);
}

TEST_F(DatasetRegistryTest, CopiesThatWereStoredApartAreMergedAtAStart) {
  std::vector<stored::Dataset> saved(2);
  Records records;
  for (const int i : {0, 1}) {
    saved[i].set_id(absl::StrCat("id", i));
    saved[i].set_graph_id(i);
    records[absl::StrCat("graph/", i)] = std::make_shared<std::string>("equal");
  }
  ASSERT_TRUE(registry_->Restore(saved, records));
  EXPECT_EQ(Must(registry_->Find("id1"))->graph, Must(registry_->Find("id0"))->graph);
  EXPECT_THAT(context_.changes.Take(),
              testing::ElementsAre(testing::Pair("dataset/id1", testing::NotNull()),
                                   testing::Pair("graph/1", nullptr)));
}

TEST_F(DatasetRegistryTest, ReplacedOrRemovedDatasetStaysForItsUsersAlone) {
  Must(Register("id", "old", {}));
  DatasetUse use = Must(registry_->Use("id"));
  const std::string key = use->key();
  Must(Register("id", "new", {}, /*replace=*/true));
  registry_->Collect(absl::ZeroDuration(), now_);
  EXPECT_EQ(*Must(registry_->Find("id"))->graph, "new");
  EXPECT_EQ(*Must(registry_->Find(key))->graph, "old");

  use = Must(registry_->Use("id"));
  EXPECT_TRUE(Fails(Remove("id"), Code::kFailedPrecondition, "in use"));
  EXPECT_TRUE(IsOk(Remove("id", /*force=*/true)));
  registry_->Collect(absl::ZeroDuration(), now_);
  EXPECT_TRUE(Fails(registry_->Find("id"), Code::kNotFound));
  EXPECT_TRUE(Fails(registry_->Find(key), Code::kNotFound));
  EXPECT_EQ(*Must(registry_->Find(use->key()))->graph, "new");
  use = nullptr;
  registry_->Collect(absl::ZeroDuration(), now_);
  EXPECT_EQ(registry_->size(), 0);
}

TEST_F(DatasetRegistryTest, IdleTemporaryDatasetMakesRoomButAHeldOneDoesNot) {
  DatasetUse held =
      Must(registry_->Use(Must(RegisterTemporary(std::string(6000, 'a'))).dataset_id()));
  const std::string next(6000, 'b');
  now_ += absl::Hours(1);
  EXPECT_TRUE(Fails(RegisterTemporary(next), Code::kResourceExhausted, "feedline remove"));
  held = nullptr;
  EXPECT_TRUE(Fails(RegisterTemporary(next), Code::kUnavailable, "about to be freed"));
  now_ += DatasetRegistry::kShortestIdleLife;
  EXPECT_TRUE(IsOk(RegisterTemporary(next)));
  EXPECT_EQ(registry_->size(), 1);
}

TEST_F(DatasetRegistryTest, FirstCompressionDecisionStands) {
  Metadata metadata;
  metadata.set_compression(Metadata::COMPRESSION_SNAPPY);
  Must(Register("id", "", metadata));
  wire::DisableCompressionAtRuntimeRequest request;
  request.set_dataset_id("id");
  for (const bool wish : {true, false}) {
    request.set_disable_compression_at_runtime(wish);
    EXPECT_TRUE(
        Must(registry_->DecideCompression(request, now_)).compression_disabled_at_runtime());
  }
}

}  // namespace
}  // namespace feedline
