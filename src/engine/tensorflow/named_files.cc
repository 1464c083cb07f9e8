#include "engine/tensorflow/named_files.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "engine/errors.h"
#include "reactor/macros.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/function.pb.h"
#include "tensorflow/core/framework/op.h"

namespace feedline {
namespace {

namespace tf = ::tensorflow;

constexpr const char* kNamedFilesOp = "FeedlineNamedFilesDataset";

// Each takes its files as its first input, and calls its output "handle".
constexpr std::array<std::string_view, 9> kFileReaders = {"TFRecordDataset",
                                                          "TFRecordDatasetV2",
                                                          "TextLineDataset",
                                                          "FixedLengthRecordDataset",
                                                          "FixedLengthRecordDatasetV2",
                                                          "CSVDataset",
                                                          "CSVDatasetV2",
                                                          "ExperimentalCSVDataset",
                                                          "SnapshotChunkDataset"};

class NamedFilesDataset final : public tf::data::DatasetBase {
 public:
  NamedFilesDataset(tf::OpKernelContext* context, const DatasetBase* reader, tf::Tensor files)
      : DatasetBase(tf::data::DatasetContext(context)), reader_(reader), files_(std::move(files)) {
    reader_->Ref();
  }
  ~NamedFilesDataset() override { reader_->Unref(); }

  const tf::DataTypeVector& output_dtypes() const override { return reader_->output_dtypes(); }
  const std::vector<tf::PartialTensorShape>& output_shapes() const override {
    return reader_->output_shapes();
  }
  std::string DebugString() const override { return reader_->DebugString(); }
  int64_t CardinalityInternal(tf::data::CardinalityOptions options) const override {
    return reader_->Cardinality(options);
  }
  absl::Status InputDatasets(std::vector<const DatasetBase*>* inputs) const override {
    inputs->push_back(reader_);
    return absl::OkStatus();
  }
  absl::Status CheckExternalState() const override { return reader_->CheckExternalState(); }

 private:
  class Iterator;

  std::unique_ptr<tf::data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const override;

  absl::Status AsGraphDefInternal(tf::data::SerializationContext* context,
                                  DatasetGraphDefBuilder* builder,
                                  tf::Node** output) const override {
    tf::Node* reader = nullptr;
    tf::Node* files = nullptr;
    FL_RETURN_IF_ERROR(builder->AddInputDataset(context, reader_, &reader));
    FL_RETURN_IF_ERROR(builder->AddTensor(files_, &files));
    return builder->AddDataset(this, {reader, files}, output);
  }

  absl::Status Named(absl::Status status) const {
    if (status.ok()) return status;
    constexpr size_t kMostListed = 5;
    const absl::Span<const tf::tstring> files(files_.flat<tf::tstring>().data(),
                                              files_.NumElements());
    const auto is_named = [&](std::string_view file) {
      return absl::StrContains(status.message(), file);
    };
    // Only an error in opening a file is sure to mean the file by that text.
    if (files.empty() || (absl::IsNotFound(status) && std::ranges::any_of(files, is_named)))
      return status;
    const auto append = [](std::string* text, std::string_view file) { text->append(file); };
    const std::string listed = absl::StrJoin(files.subspan(0, kMostListed), ", ", append);
    if (files.size() == 1) return Explained(status, absl::StrCat("In the file ", listed));
    return Explained(status, absl::StrCat("In one of the ", files.size(), " files ", listed,
                                          files.size() > kMostListed ? ", ..." : ""));
  }

  const DatasetBase* const reader_;
  const tf::Tensor files_;
};

class NamedFilesDataset::Iterator final : public tf::data::DatasetIterator<NamedFilesDataset> {
 public:
  Iterator(const NamedFilesDataset* dataset, std::string prefix)
      : DatasetIterator({dataset, prefix + "::NamedFiles"}), readers_prefix_(std::move(prefix)) {}

  bool SymbolicCheckpointCompatible() const override { return true; }

  absl::Status Initialize(tf::data::IteratorContext* context) override {
    return dataset()->Named(
        dataset()->reader_->MakeIterator(context, this, readers_prefix_, &reader_));
  }

 private:
  absl::Status GetNextInternal(tf::data::IteratorContext* context, std::vector<tf::Tensor>* tensors,
                               bool* end_of_sequence) override {
    return dataset()->Named(reader_->GetNext(context, tensors, end_of_sequence));
  }

  absl::Status SkipInternal(tf::data::IteratorContext* context, int count, bool* end_of_sequence,
                            int* skipped) override {
    return dataset()->Named(reader_->Skip(context, count, end_of_sequence, skipped));
  }

  std::shared_ptr<tf::data::model::Node> CreateNode(
      tf::data::IteratorContext* /*context*/, tf::data::model::Node::Args args) const override {
    return tf::data::model::MakeKnownRatioNode(std::move(args), 1);
  }

  absl::Status SaveInternal(tf::data::SerializationContext* context,
                            tf::data::IteratorStateWriter* writer) override {
    return SaveInput(context, writer, reader_);
  }

  absl::Status RestoreInternal(tf::data::IteratorContext* context,
                               tf::data::IteratorStateReader* reader) override {
    return RestoreInput(context, reader, reader_);
  }

  // What it would be without this stage, since it is in every key of a checkpoint.
  const std::string readers_prefix_;
  std::unique_ptr<tf::data::IteratorBase> reader_;
};

std::unique_ptr<tf::data::IteratorBase> NamedFilesDataset::MakeIteratorInternal(
    const std::string& prefix) const {
  return std::make_unique<Iterator>(this, prefix);
}

class NamedFilesOp final : public tf::data::UnaryDatasetOpKernel {
 public:
  using UnaryDatasetOpKernel::UnaryDatasetOpKernel;

 private:
  void MakeDataset(tf::OpKernelContext* context, tf::data::DatasetBase* reader,
                   tf::data::DatasetBase** output) override {
    *output = new NamedFilesDataset(context, reader, context->input(1));
  }
};

REGISTER_OP(kNamedFilesOp)
    .Input("input_dataset: variant")
    .Input("files: string")
    .Output("handle: variant")
    .SetShapeFn(tf::shape_inference::ScalarShape);
REGISTER_KERNEL_BUILDER(Name(kNamedFilesOp).Device(tf::DEVICE_CPU), NamedFilesOp);

// Each new stage takes its reader's name, so that whatever refers to that needs no change. `output`
// follows a node's name to mean its dataset.
void FollowReaders(google::protobuf::RepeatedPtrField<tf::NodeDef>& nodes,
                   std::string_view output) {
  for (int i = 0, count = nodes.size(); i < count; ++i) {
    tf::NodeDef& reader = nodes[i];
    if (std::ranges::count(kFileReaders, reader.op()) == 0 || reader.input().empty()) continue;
    tf::NodeDef& stage = *nodes.Add();
    stage.set_name(reader.name());
    reader.set_name(absl::StrCat(stage.name(), "/feedline/reader"));
    stage.set_op(kNamedFilesOp);
    stage.add_input(absl::StrCat(reader.name(), output));
    stage.add_input(reader.input(0));
  }
}

}  // namespace

void NameFilesInErrors(tf::GraphDef& graph) {
  FollowReaders(*graph.mutable_node(), "");
  for (tf::FunctionDef& function : *graph.mutable_library()->mutable_function())
    FollowReaders(*function.mutable_node_def(), ":handle:0");
}

}  // namespace feedline
