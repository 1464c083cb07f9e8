// The op FeedlineDataset: a tf.data source over Feedline's reader. Only the Python package makes
// it.

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "client/delivery/values.h"
#include "feedline/client.h"
#include "plugin/loop_pace.h"
#include "plugin/shared_by_key.h"
#include "plugin/tensors.h"
#include "python/interrupt_watch.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/dataset.h"
#include "tensorflow/core/framework/tensor_util.h"
#include "tensorflow/core/platform/random.h"

namespace feedline {
namespace {

namespace tf = tensorflow;

// The inputs are vectors, with these parts. python/feedline/_tf_plugin.py has the same order.
enum Text : uint8_t {
  kAddress,
  kTlsCert,
  kTlsKey,
  kTlsCa,
  kTlsServerName,
  kTokenFile,
  kPlaintextToken,
  kDatasetId,
  kJobName,
  kTrainerId,
  kTransport,
  kCounterKey,
  kTexts
};
enum Number : uint8_t {
  kSharding,
  kNumConsumers,
  kConsumerIndex,
  kAnyWorker,
  kBufferBytes,
  kBufferElements,
  kCardinality,
  kFirstEpoch,
  // The dataset is temporary, and must be held.
  kHolds,
  kRank,
  kWorldSize,
  kRemainder,
  kSeeded,
  kSeed,
  kOrdered,
  kLanes,
  kNumbers
};

REGISTER_OP("FeedlineDataset")
    .Input("texts: string")
    .Input("numbers: int64")
    .Output("handle: variant")
    .Attr("output_types: list(type) >= 1")
    .Attr("output_shapes: list(shape) >= 1")
    .SetDoNotOptimize()
    .SetShapeFn(tf::shape_inference::ScalarShape);

// What the copies of one dataset object share.
struct EpochCounter {
  const absl::Time made_at = absl::Now();
  std::atomic<int64_t> begun = 0;
};

constexpr absl::Duration kInterruptCheckInterval = absl::Milliseconds(100);
// In checkpoints.
constexpr const char* kStateKey = "feedline_state";

struct Source {
  std::string text(Text part) const { return texts.vec<tf::tstring>()(part); }
  int64_t number(Number part) const { return numbers.vec<int64_t>()(part); }

  ReadOptions NextEpoch() const { return OptionsFor(epochs->begun++); }

  // Later iterators count on from the state's epoch.
  absl::StatusOr<ReadOptions> Resume(std::string state) const {
    FL_ASSIGN_OR_RETURN(const int64_t epoch, EpochOfState(state));
    epochs->begun = epoch - number(kFirstEpoch) + 1;
    ReadOptions options = OptionsFor(0);
    options.state = std::move(state);
    return options;
  }

  ReadOptions OptionsFor(int64_t begun) const {
    return {.dataset_id = text(kDatasetId),
            .sharding = static_cast<ShardingPolicy>(number(kSharding)),
            .job_name = text(kJobName),
            .epoch = number(kFirstEpoch) + begun,
            .num_consumers = number(kNumConsumers),
            .consumer_index = number(kConsumerIndex),
            .trainer_id = text(kTrainerId),
            .any_worker = number(kAnyWorker) != 0,
            .transport = text(kTransport),
            .buffer_bytes = number(kBufferBytes),
            .buffer_elements = number(kBufferElements),
            .dataset_made_at = begun == 0 ? std::optional(epochs->made_at) : std::nullopt,
            .rank = number(kRank),
            .world_size = number(kWorldSize),
            .remainder = static_cast<Remainder>(number(kRemainder)),
            .seed = number(kSeeded) != 0 ? std::optional(number(kSeed)) : std::nullopt,
            .ordered = number(kOrdered) != 0,
            .lanes = number(kLanes)};
  }

  // tf.data rebuilds a dataset from its graph for each iterator, so the client and the count of
  // epochs are found by key. Each run of the user's own op starts a count, under a new key.
  absl::Status Attach() {
    if (text(kCounterKey).empty()) {
      texts = tf::tensor::DeepCopy(texts);
      texts.vec<tf::tstring>()(kCounterKey) = absl::StrCat(tf::random::New64());
    }
    static absl::NoDestructor<SharedByKey<Client>> clients;
    static absl::NoDestructor<SharedByKey<EpochCounter>> counters;
    // The Python package has had the dispatcher's first answer already.
    const ClientConfig config{
        text(kAddress),
        {text(kTlsCert), text(kTlsKey), text(kTlsCa), text(kTlsServerName),
         /*mutual_tls=*/false, text(kTokenFile), /*allow_from=*/{}, !text(kPlaintextToken).empty()},
        absl::InfiniteDuration()};
    const tf::tstring* const first = texts.vec<tf::tstring>().data();
    FL_ASSIGN_OR_RETURN(client, clients->Get(absl::StrJoin(first, first + kDatasetId, "\n"),
                                             [&config] { return NewClient(config); }));
    FL_ASSIGN_OR_RETURN(epochs, counters->Get(text(kCounterKey), [] {
      return absl::StatusOr<std::shared_ptr<EpochCounter>>(std::make_shared<EpochCounter>());
    }));
    if (number(kHolds) != 0) hold = client->Hold(text(kDatasetId));
    return absl::OkStatus();
  }

  tf::Tensor texts;
  tf::Tensor numbers;
  tf::DataTypeVector types;
  std::vector<tf::PartialTensorShape> shapes;
  std::shared_ptr<Client> client;
  std::shared_ptr<EpochCounter> epochs;
  std::shared_ptr<const void> hold;
};

class Dataset final : public tf::data::DatasetBase {
 public:
  Dataset(tf::OpKernelContext* context, Source source)
      : DatasetBase(tf::data::DatasetContext(context)), source_(std::move(source)) {}

  const Source& source() const { return source_; }
  // The last epoch ended before tf.data had timed its loop, so the reader's own figure must do.
  std::atomic<bool>& has_short_epochs() const { return has_short_epochs_; }

  const tf::DataTypeVector& output_dtypes() const override { return source_.types; }
  const std::vector<tf::PartialTensorShape>& output_shapes() const override {
    return source_.shapes;
  }
  std::string DebugString() const override { return "FeedlineDataset"; }
  int64_t CardinalityInternal(tf::data::CardinalityOptions /*options*/) const override {
    return source_.number(kCardinality);
  }
  absl::Status InputDatasets(std::vector<const DatasetBase*>* /*inputs*/) const override {
    return absl::OkStatus();
  }
  absl::Status CheckExternalState() const override {
    return absl::FailedPreconditionError("A dataset that reads from Feedline has external state.");
  }

 private:
  std::unique_ptr<tf::data::IteratorBase> MakeIteratorInternal(
      const std::string& prefix) const override;

  absl::Status AsGraphDefInternal(tf::data::SerializationContext* /*context*/,
                                  DatasetGraphDefBuilder* builder,
                                  tf::Node** output) const override {
    tf::Node* texts = nullptr;
    tf::Node* numbers = nullptr;
    FL_RETURN_IF_ERROR(builder->AddTensor(source_.texts, &texts));
    FL_RETURN_IF_ERROR(builder->AddTensor(source_.numbers, &numbers));
    return builder->AddDataset(this, {texts, numbers}, output);
  }

  const Source source_;
  mutable std::atomic<bool> has_short_epochs_ = false;
};

class Iterator final : public tf::data::DatasetIterator<Dataset> {
 public:
  using DatasetIterator::DatasetIterator;

  ~Iterator() override {
    if (deregister_ != nullptr) deregister_();
  }

  absl::Status Initialize(tf::data::IteratorContext* context) override {
    return Open(context, dataset()->source().NextEpoch());
  }

 private:
  absl::Status Open(tf::data::IteratorContext* context, ReadOptions options) {
    loop_pace_ = PaceOfLoop(context->model(), model_node());
    if (!dataset()->has_short_epochs()) options.pace = loop_pace_;
    FL_ASSIGN_OR_RETURN(std::unique_ptr<Reader> reader,
                        dataset()->source().client->Read(std::move(options)));
    if (deregister_ != nullptr) std::exchange(deregister_, nullptr)();
    reader_ = std::move(reader);
    return tf::RegisterCancellationCallback(
        context->cancellation_manager(), [this] { reader_->Close(); }, &deregister_);
  }

  absl::Status GetNextInternal(tf::data::IteratorContext* context, std::vector<tf::Tensor>* tensors,
                               bool* end_of_sequence) override {
    Tensors element;
    absl::StatusOr<Reader::Step> step = reader_->Next(element, absl::ZeroDuration());
    if (step.ok() && *step == Reader::Step::kNotYet) {
      // Autotuning must not take waiting for work.
      RecordStop(context);
      step = Wait(element);
      RecordStart(context);
    }
    FL_RETURN_IF_ERROR(step.status());
    *end_of_sequence = *step == Reader::Step::kEnd;
    if (*end_of_sequence) {
      dataset()->has_short_epochs() = loop_pace_ != nullptr && loop_pace_() == absl::ZeroDuration();
      return absl::OkStatus();
    }
    FL_RETURN_IF_ERROR(CheckTypes(element, dtypes_));
    tensors->reserve(element.size());
    for (Tensor& tensor : element) {
      FL_ASSIGN_OR_RETURN(tensors->emplace_back(),
                          ToTensorFlow(std::move(tensor), context->allocator({})));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Reader::Step> Wait(Tensors& element) {
    for (InterruptWatch interrupts;;) {
      absl::StatusOr<Reader::Step> step = reader_->Next(element, kInterruptCheckInterval);
      if (!step.ok() || *step != Reader::Step::kNotYet) return step;
      FL_RETURN_IF_ERROR(interrupts.Check());
    }
  }

  std::shared_ptr<tf::data::model::Node> CreateNode(
      tf::data::IteratorContext* /*context*/, tf::data::model::Node::Args args) const override {
    return tf::data::model::MakeSourceNode(std::move(args));
  }

  absl::Status SaveInternal(tf::data::SerializationContext* /*context*/,
                            tf::data::IteratorStateWriter* writer) override {
    FL_ASSIGN_OR_RETURN(const std::string state, reader_->State());
    return writer->WriteScalar(prefix(), kStateKey, tf::tstring(state));
  }

  absl::Status RestoreInternal(tf::data::IteratorContext* context,
                               tf::data::IteratorStateReader* reader) override {
    tf::tstring state;
    FL_RETURN_IF_ERROR(reader->ReadScalar(prefix(), kStateKey, &state));
    FL_ASSIGN_OR_RETURN(ReadOptions options, dataset()->source().Resume(state));
    return Open(context, std::move(options));
  }

  const std::vector<int> dtypes_{output_dtypes().begin(), output_dtypes().end()};
  std::unique_ptr<Reader> reader_;
  std::function<void()> deregister_;
  std::function<absl::Duration()> loop_pace_;
};

std::unique_ptr<tf::data::IteratorBase> Dataset::MakeIteratorInternal(
    const std::string& prefix) const {
  return std::make_unique<Iterator>(Iterator::Params{this, prefix + "::Feedline"});
}

class DatasetOp final : public tf::data::DatasetOpKernel {
 public:
  explicit DatasetOp(tf::OpKernelConstruction* context) : DatasetOpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("output_types", &types_));
    OP_REQUIRES_OK(context, context->GetAttr("output_shapes", &shapes_));
  }

 private:
  void MakeDataset(tf::OpKernelContext* context, tf::data::DatasetBase** output) override {
    Source source{context->input(0), context->input(1), types_, shapes_};
    OP_REQUIRES(context,
                source.texts.shape() == tf::TensorShape({kTexts}) &&
                    source.numbers.shape() == tf::TensorShape({kNumbers}),
                absl::InvalidArgumentError("This FeedlineDataset comes from another release. Build "
                                           "the dataset again with feedline.from_dataset_id."));
    OP_REQUIRES_OK(context, source.Attach());
    *output = new Dataset(context, std::move(source));
  }

  tf::DataTypeVector types_;
  std::vector<tf::PartialTensorShape> shapes_;
};

REGISTER_KERNEL_BUILDER(Name("FeedlineDataset").Device(tf::DEVICE_CPU), DatasetOp);

}  // namespace
}  // namespace feedline
