#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/tensorflow/units/graph/graph_editor.h"

namespace feedline::tf_units {

// What a node does besides computing its outputs from its inputs.
struct Effects {
  // It makes random draws that can be derived from a key.
  bool draws = false;
  // An op whose results may differ between runs, such as a clock's. Empty if there is none.
  std::string unrepeatable;
  // An op that changes state which later elements may see. Empty if there is none.
  std::string mutation;
  // `loops` says that it makes an endless dataset. `truncates` says that it makes a dataset which
  // may cut an endless one short.
  bool loops = false;
  bool truncates = false;

  bool repeatable() const { return unrepeatable.empty() && mutation.empty(); }
  void Add(const Effects& more);
};

// The ways in which a node of a function takes part in a random draw.
enum class Draw : uint8_t {
  kNone,
  // An op with the attributes `seed` and `seed2`.
  kOp,
  // A dataset op whose seeds are both zero. With a seed, each call gives the same, as it should.
  kUnseededDataset,
  // The step of a tf.random.Generator.
  kGenerator,
  // The two halves of the step of a Keras SeedGenerator.
  kSeedRead,
  kSeedWrite,
};

Draw DrawOf(const tf::NodeDef& node, const tf::FunctionDef& scope);

// Whether the node passes its last inputs to its functions as their arguments.
bool IsCall(const tf::NodeDef& node, const GraphEditor& editor);
bool IsLoop(const tf::NodeDef& node);

// Finds the effects of nodes, with those of the functions that they call.
class EffectFinder {
 public:
  explicit EffectFinder(const GraphEditor& editor) : editor_(editor) {}

  // `scope` is the function that holds the node, or null. A top-level op's own seeds do not count.
  Effects OfNode(const tf::NodeDef& node, const tf::FunctionDef* scope);

  // Of all the functions that the node calls.
  Effects OfCallees(const tf::NodeDef& node);

 private:
  Effects OfFunction(const std::string& name);

  const GraphEditor& editor_;
  absl::flat_hash_map<std::string, Effects> functions_;
};

}  // namespace feedline::tf_units
