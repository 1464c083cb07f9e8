#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorflow/core/framework/attr_value.pb.h"
#include "tensorflow/core/framework/node_def.pb.h"
#include "tensorflow/core/framework/op_def.pb.h"
#include "tensorflow/core/framework/tensor.h"
#include "tensorflow/core/framework/tensor_shape.pb.h"

// Reads and edits single nodes. Nothing here trusts a node to be well formed.
namespace feedline::tf_units {

namespace tf = ::tensorflow;

// Null for an op that is not registered, such as a function's name.
const tf::OpDef* DefinitionOf(const tf::NodeDef& node);

// The op without its version or its "Experimental", as "ShuffleDataset" for "ShuffleDatasetV3".
std::string_view FamilyOf(const tf::NodeDef& node);

bool MakesDataset(const tf::NodeDef& node);

// The attribute, or an empty value.
const tf::AttrValue& Attribute(const tf::NodeDef& node, const char* name);

struct InputRange {
  int first = 0;
  int end = 0;
};

// The inputs that make up one of the op's arguments.
std::optional<InputRange> InputsOf(const tf::NodeDef& node, std::string_view argument);

// The first of those, or an empty string.
std::string InputOf(const tf::NodeDef& node, std::string_view argument);

// Does nothing if the node has no such argument.
void SetInput(tf::NodeDef& node, std::string_view argument, const std::string& input);

void InsertInput(tf::NodeDef& node, int index, const std::string& input);

// The number of inputs that are not control edges.
int CountDataInputs(const tf::NodeDef& node);

// The name of the node, or of the function's argument, that an input refers to.
std::string_view ProducerName(std::string_view input);

tf::NodeDef NewNode(std::string_view op, const std::vector<std::string>& inputs);
tf::NodeDef NewConstant(const tf::Tensor& value);

// Nullopt unless `node` is a constant of at most a few values.
std::optional<tf::Tensor> SmallConstant(const tf::NodeDef* node);

// Nullopt unless `node` is a constant of a few integers or booleans.
std::optional<std::vector<int64_t>> Integers(const tf::NodeDef* node);
std::optional<int64_t> Integer(const tf::NodeDef* node);

struct ComponentSpec {
  tf::DataType type = tf::DT_INVALID;
  tf::TensorShapeProto shape;
};

// Describes the components of a dataset's elements.
using Signature = std::vector<ComponentSpec>;

// Nullopt for an op that does not declare it.
std::optional<Signature> DeclaredSignature(const tf::NodeDef& node);
void Declare(tf::NodeDef& node, const Signature& signature);

// Declares one more component, of int64 and of any shape.
void DeclareTrailingInteger(tf::NodeDef& node);

}  // namespace feedline::tf_units
