#pragma once

#include "tensorflow/core/framework/graph.pb.h"

namespace feedline {

// TensorFlow's readers of files report a damaged record without the name of its file. This puts a
// stage after each that adds the name. Checkpoints stay as they are.
void NameFilesInErrors(tensorflow::GraphDef& graph);

}  // namespace feedline
