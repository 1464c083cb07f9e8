#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "feedline/engine.h"
#include "reactor/macros.h"
#include "tensorflow/core/data/serialization_utils.h"
#include "tensorflow/core/data/standalone.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/tensor.pb.h"

// Checkpoints of a pipeline whose splits are dealt to it, in the form that TensorFlow's own worker
// uses. All inline, since each file that includes these headers takes 20 s to compile.
namespace feedline {

// On a worker: feeds a pipeline the splits that the dispatcher deals.
class SourceAsProvider final : public tensorflow::data::SplitProvider {
 public:
  using KeyMaker = std::function<std::string(std::string)>;

  explicit SourceAsProvider(std::unique_ptr<SplitSource> source) : source_(std::move(source)) {}

  absl::Status GetNext(tensorflow::Tensor* split, bool* end_of_splits) override {
    FL_ASSIGN_OR_RETURN(const std::optional<Split> next, source_->Next());
    *end_of_splits = !next.has_value();
    if (!next.has_value()) return absl::OkStatus();
    tensorflow::TensorProto serialized;
    if (serialized.ParseFromString(*next) && split->FromProto(serialized)) return absl::OkStatus();
    return absl::InternalError("The dispatcher sent a split that is not a valid tensor.");
  }

  absl::Status Reset() override { return source_->Reset(); }
  void Cancel() override { source_->Cancel(); }

  absl::Status Save(KeyMaker key, tensorflow::data::IteratorStateWriter* writer) override {
    saved_ = true;
    return Write(place(), key, *writer);
  }

  absl::Status Restore(KeyMaker key, tensorflow::data::IteratorStateReader* reader) override {
    SplitPlace place;
    FL_RETURN_IF_ERROR(reader->ReadScalar(key(kNextSplit), &place.next_split));
    FL_RETURN_IF_ERROR(reader->ReadScalar(key(kRepetition), &place.repetition));
    source_->ReturnTo(place);
    return absl::OkStatus();
  }

  static absl::Status Write(std::optional<SplitPlace> place, const KeyMaker& key,
                            tensorflow::data::IteratorStateWriter& writer) {
    if (!place.has_value())
      return absl::UnimplementedError("A dynamically sharded pipeline cannot be checkpointed.");
    FL_RETURN_IF_ERROR(writer.WriteScalar(key(kNextSplit), place->next_split));
    return writer.WriteScalar(key(kRepetition), place->repetition);
  }

  std::optional<SplitPlace> place() const { return source_->place(); }

  // Whether Save has run since the last call.
  bool TakeSaved() { return saved_.exchange(false); }

  static constexpr const char* kNextSplit = "next_split_index";
  static constexpr const char* kRepetition = "repetition_index";

 private:
  const std::unique_ptr<SplitSource> source_;
  std::atomic<bool> saved_ = false;
};

// Names the checkpoint keys that hold the place of source `index`. An iterator saves only the
// sources that it is reading at that moment. A source that a shuffle has drained, or that a
// concatenation has not reached yet, would then start over in the next repetition. So we add one
// more block to the checkpoint, which TensorFlow ignores, with the place of every source.
inline SourceAsProvider::KeyMaker KeysOfSource(size_t index) {
  return [index](const std::string& name) {
    return tensorflow::data::FullName("FeedlineSources", absl::StrCat(name, "_", index));
  };
}

inline absl::StatusOr<Checkpoint> SaveIterator(tensorflow::data::standalone::Iterator& iterator,
                                               absl::Span<SourceAsProvider* const> providers) {
  std::vector<std::optional<SplitPlace>> before;
  for (SourceAsProvider* provider : providers) {
    provider->TakeSaved();
    before.push_back(provider->place());
  }
  FL_ASSIGN_OR_RETURN(std::vector<tensorflow::Tensor> tensors, iterator.Save());
  tensorflow::data::VariantTensorDataWriter writer;
  for (size_t i = 0; i < providers.size(); ++i) {
    if (!providers[i]->TakeSaved() && providers[i]->place() != before[i])
      return absl::AbortedError("A stage that reads ahead changed sources during the checkpoint.");
    FL_RETURN_IF_ERROR(SourceAsProvider::Write(before[i], KeysOfSource(i), writer));
  }
  std::vector<std::unique_ptr<tensorflow::VariantTensorData>> blocks;
  writer.ReleaseData(&blocks);
  for (std::unique_ptr<tensorflow::VariantTensorData>& block : blocks) {
    tensorflow::data::IteratorStateVariant state;
    FL_RETURN_IF_ERROR(state.InitializeFromVariantData(std::move(block)));
    tensors.emplace_back(tensorflow::DT_VARIANT, tensorflow::TensorShape({1}))
        .vec<tensorflow::Variant>()(0) = std::move(state);
  }
  Checkpoint checkpoint;
  for (tensorflow::Tensor& tensor : tensors) {
    tensorflow::TensorProto serialized;
    std::exchange(tensor, {}).AsProtoTensorContent(&serialized);
    if (!serialized.SerializeToString(&checkpoint.emplace_back()))
      return absl::ResourceExhaustedError("One stage of the pipeline holds 2 GiB or more.");
  }
  return checkpoint;
}

inline absl::Status RestoreIterator(const Checkpoint& checkpoint,
                                    tensorflow::data::standalone::Iterator& iterator,
                                    absl::Span<SourceAsProvider* const> providers) {
  std::vector<tensorflow::Tensor> tensors(checkpoint.size());
  std::vector<const tensorflow::VariantTensorData*> blocks;
  for (size_t i = 0; i < checkpoint.size(); ++i) {
    tensorflow::TensorProto serialized;
    tensorflow::Tensor& tensor = tensors[i];
    const bool is_variant =
        serialized.ParseFromString(checkpoint[i]) && tensor.FromProto(serialized) &&
        tensor.dtype() == tensorflow::DT_VARIANT && tensor.shape() == tensorflow::TensorShape({1});
    const auto* state =
        is_variant
            ? tensor.vec<tensorflow::Variant>()(0).get<tensorflow::data::IteratorStateVariant>()
            : nullptr;
    if (state == nullptr) return absl::DataLossError("It does not hold an iterator's state.");
    blocks.push_back(state->GetData());
  }
  tensorflow::data::VariantTensorDataReader reader(blocks);
  for (size_t i = 0; i < providers.size(); ++i) {
    if (reader.Contains(KeysOfSource(i)(SourceAsProvider::kNextSplit)))
      FL_RETURN_IF_ERROR(providers[i]->Restore(KeysOfSource(i), &reader));
  }
  return iterator.Restore(tensors);
}

}  // namespace feedline
