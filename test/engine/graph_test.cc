#include "engine/graph.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "engine/nesting.h"
#include "feedline/engine.h"
#include "support/testing.h"

namespace feedline {
namespace {

TEST(PrepareGraphTest, ClearsDevicesAndSharesTablesButKeepsUnknownFields) {
  wire::GraphDef graph;
  wire::NodeDef& table = *graph.add_node();
  table.set_op("MutableHashTableV2");
  table.set_device("/gpu:0");
  graph.add_node()->set_op("Const");
  graph.mutable_library()->add_function()->add_node_def()->set_device("/gpu:0");
  graph.mutable_library()->mutable_function(0)->mutable_signature()->set_name("f");
  const std::string unknown_field = "\x78\x2a";

  const std::string prepared = Must(PrepareGraph(graph.SerializeAsString() + unknown_field)).bytes;
  EXPECT_TRUE(prepared.ends_with(unknown_field));
  EXPECT_THAT(prepared, testing::Not(testing::HasSubstr("gpu")));
  ASSERT_TRUE(graph.ParseFromString(prepared));
  EXPECT_TRUE(graph.node(0).attr().at("use_node_name_sharing").b());
  EXPECT_TRUE(graph.node(1).attr().empty());
  EXPECT_TRUE(Fails(PrepareGraph("\xff\xff"), Code::kInvalidArgument, "not a valid GraphDef"));
}

wire::GraphDef Chain(int64_t length, const std::string& op) {
  wire::GraphDef graph;
  for (int64_t i = 0; i < length; ++i) {
    wire::NodeDef& node = *graph.add_node();
    node.set_name(absl::StrCat("n", i));
    node.set_op(op);
    node.add_input(absl::StrCat("n", i + 1, ":0"));
  }
  return graph;
}

TEST(PrepareGraphTest, NoticesARepeat) {
  EXPECT_TRUE(
      Must(PrepareGraph(Chain(1, "ShuffleAndRepeatDatasetV2").SerializeAsString())).may_repeat);
  EXPECT_FALSE(Must(PrepareGraph(Chain(1, "MapDataset").SerializeAsString())).may_repeat);
}

TEST(PrepareGraphTest, TraitsGoByWholeOpNames) {
  const auto traits = [](const std::string& op) {
    return TraitsOfGraph(Chain(1, op).SerializeAsString());
  };
  EXPECT_FALSE(traits("RepeatInterleave").may_repeat);
  EXPECT_TRUE(traits("TakeWhileDataset").may_stop_early);
  EXPECT_TRUE(traits("ParallelMapDatasetV2").keeps_cardinality);
  EXPECT_FALSE(traits("BatchDatasetV2").keeps_cardinality);
}

// test/python/faults/test_mixed_clusters.py tries real graphs on TensorFlow's servers.
TEST(SplitHazardTest, AnyGraphThatDoesNotLeadToAKnownSourceHasOne) {
  wire::GraphDef graph = Chain(100'000, "MapDataset");
  const auto hazard = [&graph] { return TraitsOfGraph(graph.SerializeAsString()).split_hazard; };
  EXPECT_EQ(hazard(), "");
  graph.mutable_node(0)->set_op("_Retval");
  wire::NodeDef& source = *graph.mutable_node()->rbegin();
  EXPECT_THAT(hazard(), testing::HasSubstr("not known to work"));
  source.set_input(0, "n5");
  EXPECT_THAT(hazard(), testing::HasSubstr("feeds several stages"));
  source.set_op("KafkaDatasetV2");
  EXPECT_THAT(hazard(), testing::HasSubstr("its KafkaDataset is not known"));
  source.set_op("RangeDataset");
  EXPECT_EQ(hazard(), "");
  (*source.mutable_attr())["replicate_on_split"].set_b(true);
  EXPECT_THAT(hazard(), testing::HasSubstr("read whole by each worker"));
}

TEST(PrepareGraphTest, KnowsACustomDatasetOfAnySize) {
  const std::string graph = CustomDataset{std::string(size_t{1} << 20U, 'x')}.ToGraph();
  EXPECT_EQ(Must(PrepareGraph(graph)).kind, DatasetKind::kCustom);
  EXPECT_TRUE(Fails(NewDefaultEngine()->Build({.graph = graph}), Code::kFailedPrecondition,
                    "is a CustomDataset"));
  EXPECT_EQ(KindOfGraph(graph.substr(0, 20)), DatasetKind::kTensorFlow);
}

TEST(FingerprintTest, IgnoresNamesButNotWhichNodeFeedsWhich) {
  const auto difference = [](const std::string& prefix, const std::string& subtrahend) {
    wire::GraphDef graph;
    for (const char* name : {"a", "b"}) {
      graph.add_node()->set_name(prefix + name);
      graph.mutable_node()->rbegin()->set_op("RandomUniform");
    }
    wire::NodeDef& node = *graph.add_node();
    node.set_op("Sub");
    node.add_input(prefix + "a");
    node.add_input(prefix + subtrahend);
    return FingerprintGraph(graph).exact;
  };
  EXPECT_EQ(difference("first/", "b"), difference("second/", "b"));
  EXPECT_NE(difference("first/", "b"), difference("first/", "a"));
}

TEST(NestingTest, CountsDatasetsAndCallsButNotOtherOps) {
  wire::GraphDef graph = Chain(kMaxNesting, "MapDataset");
  EXPECT_TRUE(IsOk(CheckNesting(graph)));
  EXPECT_TRUE(IsOk(CheckNesting(Chain(10 * kMaxNesting, "Add"))));
  graph.mutable_library()->add_function()->mutable_signature()->set_name("f");
  (*graph.mutable_node()->rbegin()->mutable_attr())["f"].mutable_func()->set_name("f");
  EXPECT_TRUE(Fails(CheckNesting(graph), Code::kInvalidArgument, "nests 2001"));
}

TEST(NestingTest, RefusesRecursionButNotAWhileLoop) {
  wire::GraphDef graph = Chain(3, "Merge");
  graph.mutable_node(2)->add_input("^n0");
  EXPECT_TRUE(Fails(CheckNesting(graph), Code::kInvalidArgument, "feeds itself"));
  graph.mutable_node(1)->set_op("NextIteration");
  EXPECT_TRUE(IsOk(CheckNesting(graph)));
  wire::FunctionDef& function = *graph.mutable_library()->add_function();
  function.mutable_signature()->set_name("f");
  function.add_node_def()->set_op("f");
  EXPECT_TRUE(Fails(CheckNesting(graph), Code::kInvalidArgument, "calls itself"));
}

}  // namespace
}  // namespace feedline
