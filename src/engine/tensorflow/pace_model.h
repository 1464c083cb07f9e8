#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "tensorflow/core/framework/model.h"

namespace feedline {

// Works out how long a pipeline's asynchronous stages take for each of its elements, from the times
// that tf.data records for its autotuner. Those stages work ahead, so a reader that is slower than
// they are cannot time them directly. Used by one thread at a time.
//
// tf.data's own estimate will not do. It exists only once the autotuner has run, and may then be a
// minute old.
class PaceModel {
 public:
  struct Options {
    // How many threads run the functions of parallel stages.
    int op_threads = 1;
    // For each element of a SleepDataset, which tf.data leaves out of its times.
    absl::Duration sleep;
  };

  explicit PaceModel(Options options) : options_(options) {}

  // Returns the time for one element, or zero if the pipeline has no asynchronous stage. Each call
  // lowers the weight of the earlier readings.
  absl::Duration Update(const tensorflow::data::model::Node& root);

 private:
  using Node = tensorflow::data::model::Node;

  struct Reading {
    double work_ns = 0;
    double elements = 0;
  };
  using Readings = absl::flat_hash_map<int64_t, Reading>;

  // All the iterators that have been in one place, since those of a file or a unit come and go.
  struct Stage {
    Reading recent;
    std::string name;
    bool is_async = false;
    double parallelism = 1;
    // Input elements for each of its own.
    double ratio = 1;
    std::map<std::string, Stage> inputs;
  };

  // Nanoseconds for one element of a stage.
  struct Cost {
    // On the thread that asks for the element.
    double inline_ns = 0;
    // In the slowest asynchronous stage, and on the op threads together.
    double slowest_ns = 0;
    double pooled_ns = 0;
  };

  static void Fade(Stage& stage);
  void Read(const Node& node, Stage& stage, Readings& readings) const;
  Cost CostOfInputs(const Stage& stage) const;
  Cost CostOf(const Stage& stage) const;

  const Options options_;
  Stage root_;
  // By the node's id, as of the last update.
  Readings readings_;
};

}  // namespace feedline
