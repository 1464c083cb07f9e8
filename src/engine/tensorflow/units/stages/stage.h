#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/node_def.pb.h"

// Dataset ops of our own. They all appear in a graph as one generic op, so that tf.data's rewrites
// can write a pipeline that holds them to a graph and read it back.
namespace feedline::tf_units {

namespace tf = ::tensorflow;

using Tensors = std::vector<tf::Tensor>;
using IteratorPointer = std::unique_ptr<tf::data::IteratorBase>;

// What a stage's iterator is made from.
struct StagePlace {
  tf::data::DatasetBaseIterator::BaseParams base;
  // At least one.
  std::vector<const tf::data::DatasetBase*> inputs;
  // The value of the node's last input.
  int64_t key = 0;
  // How many iterators this dataset has had before.
  int64_t earlier_iterators = 0;
};

// Used by one thread at a time. It cannot be checkpointed.
class StageIterator : public tf::data::DatasetBaseIterator {
 public:
  explicit StageIterator(const StagePlace& place)
      : DatasetBaseIterator(place.base), inputs_(place.inputs) {}

  const tf::data::DatasetBase& input_dataset(size_t index) const { return *inputs_[index]; }

  absl::Status OpenInput(tf::data::IteratorContext* context, size_t index,
                         IteratorPointer& iterator) const {
    return inputs_[index]->MakeIterator(context, this, prefix(), &iterator);
  }

 private:
  std::shared_ptr<tf::data::model::Node> CreateNode(tf::data::IteratorContext* context,
                                                    tf::data::model::Node::Args args) const final;
  absl::Status SaveInternal(tf::data::SerializationContext* context,
                            tf::data::IteratorStateWriter* writer) final;
  absl::Status RestoreInternal(tf::data::IteratorContext* context,
                               tf::data::IteratorStateReader* reader) final;

  const std::vector<const tf::data::DatasetBase*> inputs_;
};

// The iterator of a stage that reads its one input once.
class UnaryIterator : public StageIterator {
 public:
  using StageIterator::StageIterator;

  absl::Status Initialize(tf::data::IteratorContext* context) override {
    return OpenInput(context, 0, input_);
  }

 protected:
  absl::Status Pull(tf::data::IteratorContext* context, Tensors* element, bool* ended) {
    return input_->GetNext(context, element, ended);
  }

 private:
  IteratorPointer input_;
};

struct Stage {
  // How the stage's components differ from those of its first input.
  struct Change {
    bool drops_last = false;
    // Of any shape.
    bool appends_integer = false;
  };

  // As profiles show it.
  std::string name;
  Change change;
  std::function<IteratorPointer(const StagePlace&)> new_iterator;
};

// A stage whose iterators are made from a StagePlace and copies of `arguments`.
template <typename Iterator, typename... Arguments>
Stage StageOf(std::string name, Stage::Change change, Arguments... arguments) {
  return {std::move(name), change, [... arguments = std::move(arguments)](const StagePlace& place) {
            return std::make_unique<Iterator>(place, arguments...);
          }};
}

// Makes the nodes of one pipeline's stages, which can be run for as long as this lives.
class StageSet {
 public:
  StageSet() = default;
  StageSet(const StageSet&) = delete;
  StageSet& operator=(const StageSet&) = delete;
  ~StageSet();

  // Returns a node without a name, whose output is called "handle". `key` is an int64 scalar.
  tf::NodeDef Add(Stage stage, const std::vector<std::string>& inputs, const std::string& key);

 private:
  std::vector<int64_t> ids_;
};

}  // namespace feedline::tf_units
