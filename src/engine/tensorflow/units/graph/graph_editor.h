#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "engine/tensorflow/units/graph/functions.h"
#include "tensorflow/core/framework/graph.pb.h"

namespace feedline::tf_units {

// Finds a graph's nodes and functions by name, and adds new ones. It removes none, since TensorFlow
// runs only what the result depends on. What it returns stays valid as the graph grows.
class GraphEditor {
 public:
  // `graph` must come from ParseDatasetGraph, and outlive this.
  explicit GraphEditor(tf::GraphDef& graph);

  tf::GraphDef& graph() { return graph_; }

  // The node that returns the dataset.
  tf::NodeDef& result() { return *result_; }

  // These return null if there is none.
  tf::NodeDef* Producer(std::string_view input) const;
  const tf::FunctionDef* Function(std::string_view name) const;

  // The value of a top-level node's argument, if that is a constant.
  std::optional<int64_t> IntegerArgument(const tf::NodeDef& node, std::string_view argument) const;

  // These give what they add a name of its own.
  std::string Add(tf::NodeDef node);
  std::string AddInteger(int64_t value);
  tf::FunctionDef& Add(tf::FunctionDef function);

 private:
  tf::GraphDef& graph_;
  tf::NodeDef* result_ = nullptr;
  absl::flat_hash_map<std::string, tf::NodeDef*> nodes_;
  absl::flat_hash_map<std::string, const tf::FunctionDef*> functions_;
};

}  // namespace feedline::tf_units
