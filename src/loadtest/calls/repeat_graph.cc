#include "loadtest/calls/repeat_graph.h"

#include <google/protobuf/text_format.h>

#include <map>
#include <utility>
#include <vector>

#include "absl/log/absl_check.h"
#include "absl/strings/str_cat.h"
#include "feedline/wire/graph.pb.h"

namespace feedline {
namespace {

using google::protobuf::TextFormat;

// This is the graph version of TensorFlow 2.19.
constexpr const char* kGraphVersion = "versions { producer: 2129 }";

constexpr const char* kCompressFunction = R"pb(
  signature {
    name: "compress"
    input_arg { name: "element" type: DT_UINT8 }
    output_arg { name: "result" type: DT_VARIANT }
  }
  ret { key: "result" value: "CompressElement:compressed:0" }
)pb";

// It takes an element of the range, and then the payload, which the map has captured.
constexpr const char* kPayloadFunction = R"pb(
  signature {
    name: "to_payload"
    input_arg { name: "index" type: DT_INT64 }
    input_arg { name: "captured" type: DT_UINT8 }
    output_arg { name: "result" type: DT_UINT8 }
  }
  ret { key: "result" value: "captured" }
)pb";

// Each of `attributes` is an AttrValue in protobuf's text format.
wire::NodeDef MakeNode(const char* name, const char* op, const std::vector<std::string>& inputs,
                       const std::map<std::string, std::string>& attributes) {
  wire::NodeDef node;
  node.set_name(name);
  node.set_op(op);
  node.mutable_input()->Assign(inputs.begin(), inputs.end());
  for (const auto& [key, text] : attributes)
    ABSL_CHECK(TextFormat::ParseFromString(text, &(*node.mutable_attr())[key]));
  return node;
}

wire::NodeDef MakeInteger(const char* name, int64_t value) {
  wire::NodeDef node = MakeNode(
      name, "Const", {}, {{"dtype", "type: DT_INT64"}, {"value", "tensor { dtype: DT_INT64 }"}});
  (*node.mutable_attr())["value"].mutable_tensor()->set_tensor_content(
      std::string_view(reinterpret_cast<const char*>(&value), sizeof(value)));
  return node;
}

}  // namespace

std::string RepeatGraph(std::string payload, bool compressed, std::optional<int64_t> count) {
  const std::string shape = absl::StrCat("{ dim { size: ", payload.size(), " } }");
  const std::string shapes = "list { shape " + shape + " }";
  const std::string types = "list { type: DT_UINT8 }";
  wire::GraphDef graph;
  ABSL_CHECK(TextFormat::ParseFromString(kGraphVersion, &graph));

  wire::NodeDef& constant = *graph.add_node() =
      MakeNode("payload", "Const", {},
               {{"dtype", "type: DT_UINT8"},
                {"value", "tensor { dtype: DT_UINT8 tensor_shape " + shape + " }"}});
  (*constant.mutable_attr())["value"].mutable_tensor()->set_tensor_content(std::move(payload));
  // As a count, -1 means for ever. As a parallelism, it means AUTOTUNE.
  *graph.add_node() = MakeInteger("minus_one", -1);
  if (count.has_value()) {
    *graph.add_node() = MakeInteger("zero", 0);
    *graph.add_node() = MakeInteger("count", *count);
    *graph.add_node() = MakeInteger("one", 1);
    *graph.add_node() = MakeNode(
        "range", "RangeDataset", {"zero", "count", "one"},
        {{"output_types", "list { type: DT_INT64 }"}, {"output_shapes", "list { shape {} }"}});
    *graph.add_node() = MakeNode("repeated", "MapDataset", {"range", "payload"},
                                 {{"f", "func { name: 'to_payload' }"},
                                  {"Targuments", types},
                                  {"preserve_cardinality", "b: true"},
                                  {"output_types", types},
                                  {"output_shapes", shapes}});
    ABSL_CHECK(
        TextFormat::ParseFromString(kPayloadFunction, graph.mutable_library()->add_function()));
  } else {
    *graph.add_node() = MakeNode("once", "TensorDataset", {"payload"},
                                 {{"Toutput_types", types}, {"output_shapes", shapes}});
    *graph.add_node() = MakeNode("repeated", "RepeatDataset", {"once", "minus_one"},
                                 {{"output_types", types}, {"output_shapes", shapes}});
  }
  if (compressed) {
    *graph.add_node() = MakeNode("compressed", "ParallelMapDatasetV2", {"repeated", "minus_one"},
                                 {{"f", "func { name: 'compress' }"},
                                  {"Targuments", "list {}"},
                                  {"preserve_cardinality", "b: true"},
                                  {"output_types", "list { type: DT_VARIANT }"},
                                  {"output_shapes", "list { shape {} }"}});
    wire::FunctionDef& function = *graph.mutable_library()->add_function();
    ABSL_CHECK(TextFormat::ParseFromString(kCompressFunction, &function));
    *function.add_node_def() =
        MakeNode("CompressElement", "CompressElement", {"element"}, {{"input_types", types}});
  }
  *graph.add_node() = MakeNode("dataset", "_Retval", {compressed ? "compressed" : "repeated"},
                               {{"T", "type: DT_VARIANT"}, {"index", "i: 0"}});
  return graph.SerializeAsString();
}

}  // namespace feedline
