#pragma once

#include <string>
#include <string_view>

#include "engine/tensorflow/units/graph/nodes.h"
#include "tensorflow/core/framework/function.pb.h"

// Reads and edits the functions of a graph's library.
namespace feedline::tf_units {

// The input that `input` is a copy of, through any Identity nodes.
std::string_view OriginIn(const tf::FunctionDef& function, std::string_view input);

// The node that computes that. Null if it is an argument.
const tf::NodeDef* ProducerIn(const tf::FunctionDef& function, std::string_view input);

// What the function's first result refers to, or an empty string.
std::string FirstResult(const tf::FunctionDef& function);

// Names the node, and returns a reference to its output called `output`.
std::string AddNode(tf::FunctionDef& function, tf::NodeDef node, std::string_view output);

// Returns the new argument's name. An index out of range means the nearer end.
std::string InsertArgument(tf::FunctionDef& function, int index, tf::DataType type);
void InsertResult(tf::FunctionDef& function, int index, tf::DataType type,
                  const std::string& value);

// The attribute that names the function which a dataset op calls with each element, followed by
// the values that it captured. Null if the op has none.
const char* ElementFunctionAttribute(const tf::NodeDef& node);

// The index of the first of `function`'s arguments that `node` captured.
int FirstCapturedArgument(const tf::NodeDef& node, const tf::FunctionDef& function);

}  // namespace feedline::tf_units
