#include "engine/nesting.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "feedline/wire/graph.pb.h"

namespace feedline {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<wire::NodeDef>;
using IndexByName = absl::flat_hash_map<std::string_view, size_t>;

// A node or a function.
struct Vertex {
  int64_t own_depth = 0;
  int64_t depth_below = 0;
  size_t unmeasured_parts = 0;
  std::vector<size_t> users;
};

// Inputs look like "node", "^node", "node:0" or "node:output:0".
std::string_view NodeNameIn(std::string_view input) {
  return absl::StripPrefix(input.substr(0, input.find(':')), "^");
}

class NestingGraph {
 public:
  explicit NestingGraph(const wire::GraphDef& graph) {
    for (const wire::FunctionDef& function : graph.library().function()) {
      functions_.emplace(function.signature().name(), vertices_.size());
      vertices_.push_back({.own_depth = 1});
    }
    size_t function_index = 0;
    for (const wire::FunctionDef& function : graph.library().function()) {
      for (size_t node = AddNodes(function.node_def()); node < vertices_.size(); ++node) {
        Link(node, function_index);
      }
      ++function_index;
    }
    AddNodes(graph.node());
  }

  // Without recursion. Returns -1 if there is a cycle.
  int64_t MeasureDepth() && {
    std::vector<size_t> ready;
    for (size_t i = 0; i < vertices_.size(); ++i) {
      if (vertices_[i].unmeasured_parts == 0) ready.push_back(i);
    }
    int64_t deepest = 0;
    for (size_t next = 0; next < ready.size(); ++next) {
      const Vertex& vertex = vertices_[ready[next]];
      const int64_t depth = vertex.own_depth + vertex.depth_below;
      deepest = std::max(deepest, depth);
      for (const size_t user : vertex.users) {
        vertices_[user].depth_below = std::max(vertices_[user].depth_below, depth);
        if (--vertices_[user].unmeasured_parts == 0) ready.push_back(user);
      }
    }
    return ready.size() == vertices_.size() ? deepest : -1;
  }

 private:
  // Returns the first one's index.
  size_t AddNodes(const Nodes& nodes) {
    const size_t first = vertices_.size();
    IndexByName names;
    for (const wire::NodeDef& node : nodes) {
      // The edge out of this op closes a while loop, which is the one cycle that a graph may have.
      if (!node.op().ends_with("NextIteration")) names.emplace(node.name(), vertices_.size());
      vertices_.push_back({.own_depth = absl::StrContains(node.op(), "Dataset") ? 1 : 0});
    }
    size_t index = first;
    for (const wire::NodeDef& node : nodes) {
      for (const std::string& input : node.input()) Link(names, NodeNameIn(input), index);
      Link(functions_, node.op(), index);
      for (const auto& [name, value] : node.attr()) {
        if (value.has_func()) Link(functions_, value.func().name(), index);
        for (const auto& function : value.list().func()) Link(functions_, function.name(), index);
      }
      ++index;
    }
    return first;
  }

  void Link(const IndexByName& parts, std::string_view name, size_t user) {
    if (const auto part = parts.find(name); part != parts.end()) Link(part->second, user);
  }

  void Link(size_t part, size_t user) {
    vertices_[part].users.push_back(user);
    ++vertices_[user].unmeasured_parts;
  }

  std::vector<Vertex> vertices_;
  IndexByName functions_;
};

}  // namespace

absl::Status CheckNesting(const wire::GraphDef& graph) {
  const int64_t depth = NestingGraph(graph).MeasureDepth();
  if (depth < 0) {
    return absl::InvalidArgumentError(
        "The dataset's graph has a node that feeds itself, or a function that calls itself. Write "
        "it as a loop.");
  }
  if (depth <= kMaxNesting) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "The dataset's graph nests ", depth, " datasets and functions, but the limit is ",
      kMaxNesting, ". Replace a long chain of concatenate with one flat_map or interleave."));
}

}  // namespace feedline
