#include "engine/tensorflow/op_check.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "engine/python_ops.h"
#include "engine/tensorflow/newer_attributes.h"
#include "reactor/macros.h"
#include "tensorflow/core/framework/attr_value_util.h"
#include "tensorflow/core/framework/function.pb.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_def_util.h"
#include "tensorflow/core/framework/resource_handle.pb.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/public/version.h"
#include "xla/tsl/platform/env.h"

namespace feedline {
namespace {

namespace tf = ::tensorflow;

const NewerAttribute* FindNewerAttribute(const tf::NodeDef& node, std::string_view name) {
  const auto* found = std::ranges::find_if(kNewerAttributes, [&](const NewerAttribute& known) {
    return known.op == node.op() && known.name == name;
  });
  return found == kNewerAttributes.end() ? nullptr : found;
}

std::string Versions(const tf::GraphDef& graph) {
  return absl::StrCat("The graph has version ", graph.versions().producer(),
                      ", and this server runs TensorFlow ", TF_VERSION_STRING, " (graph version ",
                      TF_GRAPH_DEF_VERSION, ").");
}

absl::Status FitNode(tf::NodeDef& node, const tf::GraphDef& graph) {
  const tf::OpRegistrationData* registered = tf::OpRegistry::Global()->LookUp(node.op());
  if (registered == nullptr) {
    return absl::NotFoundError(absl::StrCat("Op type not registered '", node.op(), "'. ",
                                            Versions(graph),
                                            " If it is a custom op, give --op_library to the "
                                            "dispatcher and the workers. If it is newer, "
                                            "move that step after distribute."));
  }
  std::vector<std::string> unknown;
  for (const auto& [name, value] : node.attr()) {
    if (name.starts_with('_') || tf::FindAttr(name, registered->op_def) != nullptr) continue;
    const NewerAttribute* known = FindNewerAttribute(node, name);
    const std::string text = tf::SummarizeAttrValue(value);
    if (known == nullptr || known->default_value != text) {
      return absl::InvalidArgumentError(absl::StrCat(
          "The op ", node.op(), " has the attribute ", name, "=", text,
          ", which is newer than this server. ", Versions(graph),
          known == nullptr ? " Run a newer Feedline or an older TensorFlow in the trainer"
                           : absl::StrCat(" Leave it at its default, ", known->default_value),
          ", or move that step after distribute."));
    }
    unknown.push_back(name);
  }
  for (const std::string& name : unknown) node.mutable_attr()->erase(name);
  return absl::OkStatus();
}

// Visits the nodes of the graph and of its functions, but for those that call a function.
absl::Status ForEachOp(tf::GraphDef& graph, absl::FunctionRef<absl::Status(tf::NodeDef&)> visit) {
  absl::flat_hash_set<std::string> functions;
  std::vector node_lists = {graph.mutable_node()};
  for (tf::FunctionDef& function : *graph.mutable_library()->mutable_function()) {
    functions.insert(function.signature().name());
    node_lists.push_back(function.mutable_node_def());
  }
  for (auto* nodes : node_lists) {
    for (tf::NodeDef& node : *nodes) {
      if (!functions.contains(node.op())) FL_RETURN_IF_ERROR(visit(node));
    }
  }
  return absl::OkStatus();
}

// The tensor of a Const, and otherwise an empty one.
const tf::TensorProto& ConstantOf(const tf::NodeDef& node) {
  const auto value = node.attr().find("value");
  return node.op() == "Const" && value != node.attr().end() ? value->second.tensor()
                                                            : tf::TensorProto::default_instance();
}

// TensorFlow puts a table's contents in the graph if it can, and otherwise only its handle.
absl::Status CheckNoAbsentTable(const tf::NodeDef& node) {
  tf::Tensor handles;
  if (ConstantOf(node).dtype() != tf::DT_RESOURCE || !handles.FromProto(ConstantOf(node)) ||
      handles.NumElements() != 1)
    return absl::OkStatus();
  const tf::ResourceHandle& handle = handles.flat<tf::ResourceHandle>()(0);
  if (!absl::StrContains(handle.maybe_type_name(), "LookupInterface")) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("The dataset uses the lookup table '", handle.name(),
                   "', whose contents TensorFlow has left out of the graph, as it does for a "
                   "DenseHashTable. Use "
                   "a StaticHashTable or a MutableHashTable, or move that step after distribute."));
}

// TensorFlow would wait for ever for the first chunk of a snapshot that is not there.
absl::Status CheckSnapshotIsThere(const tf::NodeDef& node, const tf::GraphDef& graph) {
  if (node.op() != "ListSnapshotChunksDataset" || node.input().empty()) return absl::OkStatus();
  const auto input = std::ranges::find(graph.node(), node.input(0), &tf::NodeDef::name);
  tf::Tensor path;
  if (input == graph.node().end() || ConstantOf(*input).dtype() != tf::DT_STRING ||
      !path.FromProto(ConstantOf(*input)) || path.NumElements() != 1)
    return absl::OkStatus();
  const std::string folder = path.flat<tf::tstring>()(0);
  if (!absl::IsNotFound(tsl::Env::Default()->FileExists(folder + "/snapshot.metadata")))
    return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("Could not find metadata file [", folder, "]"));
}

}  // namespace

absl::Status CheckInputsAreHere(const tf::GraphDef& graph) {
  for (const tf::NodeDef& node : graph.node()) {
    FL_RETURN_IF_ERROR(CheckNoAbsentTable(node));
    FL_RETURN_IF_ERROR(CheckSnapshotIsThere(node, graph));
  }
  return absl::OkStatus();
}

absl::Status CheckNoPythonOps(tf::GraphDef& graph) {
  return ForEachOp(graph, [](const tf::NodeDef& node) { return CheckNotPythonOp(node.op()); });
}

absl::Status FitOpsToThisVersion(tf::GraphDef& graph) {
  return ForEachOp(graph, [&graph](tf::NodeDef& node) { return FitNode(node, graph); });
}

}  // namespace feedline
