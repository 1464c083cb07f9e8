#include "engine/tensorflow/units/assembly/batch_nodes.h"

#include <string>

#include "engine/tensorflow/units/cut/step_reader.h"

namespace feedline::tf_units {
namespace {

// Gives the node a copy of one of its functions, and returns that.
tf::FunctionDef& OwnFunction(tf::NodeDef& node, const std::string& attribute, GraphEditor& editor) {
  tf::NameAttrList& reference = *(*node.mutable_attr())[attribute].mutable_func();
  tf::FunctionDef& copy = editor.Add(*editor.Function(reference.name()));
  reference.set_name(copy.signature().name());
  return copy;
}

}  // namespace

bool WouldFuse(const Step& map, const Step& batch, const tf::data::Options& options) {
  const tf::data::OptimizationOptions& chosen = options.optimization_options();
  const bool by_default =
      !chosen.has_apply_default_optimizations() || chosen.apply_default_optimizations();
  const bool fuses = chosen.has_map_and_batch_fusion() ? chosen.map_and_batch_fusion() : by_default;
  if (!fuses || batch.node.op() != "BatchDatasetV2" ||
      Attribute(map.node, "use_unbounded_threadpool").b())
    return false;
  if (map.node.op() == "ParallelMapDatasetV2") return true;
  const bool autotunes =
      !options.autotune_options().has_enabled() || options.autotune_options().enabled();
  return map.node.op() == "MapDataset" && autotunes && map.effects.repeatable() &&
         !Attribute(map.node, "force_synchronous").b() &&
         (chosen.has_map_parallelization() ? chosen.map_parallelization() : by_default);
}

tf::NodeDef Fuse(const Step& map, const Step& batch, GraphEditor& editor) {
  constexpr int64_t kAutotune = -1;
  tf::NodeDef fused = NewNode("MapAndBatchDataset", {map.node.input(0)});
  const InputRange captured = InputsOf(map.node, "other_arguments").value_or(InputRange());
  for (int i = captured.first; i < captured.end; ++i) fused.add_input(map.node.input(i));
  const std::string parallel_calls = InputOf(map.node, "num_parallel_calls");
  fused.add_input(InputOf(batch.node, "batch_size"));
  fused.add_input(parallel_calls.empty() ? editor.AddInteger(kAutotune) : parallel_calls);
  fused.add_input(InputOf(batch.node, "drop_remainder"));
  for (const char* name : {"f", "Targuments", "preserve_cardinality", "metadata"}) {
    if (map.node.attr().contains(name)) (*fused.mutable_attr())[name] = Attribute(map.node, name);
  }
  Declare(fused, DeclaredSignature(batch.node).value_or(Signature()));
  return fused;
}

void BatchSerialsToo(Step& buckets, GraphEditor& editor) {
  DeclareTrailingInteger(buckets.node);
  tf::FunctionDef& key = OwnFunction(buckets.node, "key_func", editor);
  const int captured = Attribute(buckets.node, "Tkey_func_other_arguments").list().type_size();
  InsertArgument(key, key.signature().input_arg_size() - captured, tf::DT_INT64);

  tf::FunctionDef& reduce = OwnFunction(buckets.node, "reduce_func", editor);
  tf::NodeDef& batch = *std::ranges::find(*reduce.mutable_node_def(),
                                          BatchOfWindows(reduce)->name(), &tf::NodeDef::name);
  const std::optional<InputRange> shapes = InputsOf(batch, "padded_shapes");
  const std::optional<InputRange> values = InputsOf(batch, "padding_values");
  if (shapes.has_value() && values.has_value()) {
    const tf::Tensor scalar_shape(tf::DT_INT64, {0});
    InsertInput(batch, values->end, AddNode(reduce, NewConstant(tf::Tensor(int64_t{0})), "output"));
    InsertInput(batch, shapes->end, AddNode(reduce, NewConstant(scalar_shape), "output"));
    (*batch.mutable_attr())["N"].set_i(shapes->end - shapes->first + 1);
  }
  DeclareTrailingInteger(batch);
}

}  // namespace feedline::tf_units
