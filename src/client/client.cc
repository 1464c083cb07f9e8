#include "client/client.h"

#include <chrono>
#include <future>
#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/epoch/epoch_session.h"
#include "client/read_options.h"
#include "reactor/macros.h"
#include "transfer/datasets/fingerprint.h"
#include "transfer/methods.h"
#include "units/reader_state.h"

namespace feedline {
namespace {

constexpr std::chrono::seconds kClosingTime(1);

class EpochReader final : public Reader {
 public:
  EpochReader(std::shared_ptr<ClientRuntime> runtime, ReadOptions options, LinkWatcher watcher,
              stored::ReaderState start)
      : runtime_(std::move(runtime)),
        inbox_(runtime_->loop()->clock()),
        context_{*runtime_, inbox_, std::move(options), std::move(watcher), std::move(start)} {
    context_.loop().Post([this] { session_.emplace(context_); });
  }
  ~EpochReader() override { EpochReader::Close(); }

  absl::StatusOr<Step> Next(Tensors& element, absl::Duration timeout) override {
    return inbox_.Take(element, timeout);
  }

  absl::StatusOr<std::string> State() override {
    FL_RETURN_IF_ERROR(CheckCanSave(context_.options));
    absl::StatusOr<stored::ReaderState> state;
    const bool has_given = inbox_.has_given();
    if (has_given || inbox_.has_ended()) context_.loop().RunAndWait([&] { state = Save(); });
    if (state.ok()) return SealState(*std::move(state));
    if (has_given) return state.status();
    const ReadOptions& options = context_.options;
    return options.state.empty() ? StateAtStartOf(options.epoch) : options.state;
  }

  bool Failed() const override { return inbox_.failed(); }

  void WhenReady(Callback ready) override { inbox_.WhenReady(std::move(ready)); }

  void Close() override {
    std::call_once(closed_, [this] {
      inbox_.Abort(absl::CancelledError("The reader has been closed."));
      // Breaking the promise wakes the future too.
      auto leaving = std::make_shared<std::promise<void>>();
      const std::future<void> left = leaving->get_future();
      context_.loop().Post([this, leaving = std::move(leaving)]() mutable {
        if (session_.has_value()) session_->Leave(std::move(leaving));
      });
      left.wait_for(kClosingTime);
      context_.loop().RunAndWait([this] {
        if (CheckCanSave(context_.options).ok()) last_state_ = Save();
        session_.reset();
      });
    });
  }

 private:
  absl::StatusOr<stored::ReaderState> Save() {
    return session_.has_value() ? session_->Save(inbox_.has_ended()) : last_state_;
  }

  const std::shared_ptr<ClientRuntime> runtime_;
  Inbox inbox_;
  const ReaderContext context_;
  std::once_flag closed_;
  // These belong to the loop.
  std::optional<EpochSession> session_;
  absl::StatusOr<stored::ReaderState> last_state_;
};

class ServiceClient final : public Client {
 public:
  explicit ServiceClient(std::shared_ptr<ClientRuntime> runtime) : runtime_(std::move(runtime)) {}

  absl::StatusOr<std::string> Register(std::string graph, const DatasetInfo& info,
                                       const std::string& dataset_id, std::stop_token cancel,
                                       Registration how) override {
    if (how == (dataset_id.empty() ? Registration::kReplacing : Registration::kTemporary)) {
      return absl::InvalidArgumentError(
          "Only a dataset with a dataset_id can replace another, and only one without can be "
          "temporary.");
    }
    wire::GetOrRegisterDatasetRequest request;
    request.set_replace(how == Registration::kReplacing);
    request.set_temporary(how == Registration::kTemporary);
    request.mutable_dataset()->set_graph(std::move(graph));
    if (!dataset_id.empty()) request.set_dataset_id(dataset_id);
    wire::DataServiceMetadata& metadata = *request.mutable_metadata();
    if (!info.element_spec.empty()) metadata.set_element_spec(info.element_spec);
    metadata.set_compression(static_cast<wire::DataServiceMetadata::Compression>(
        wire::DataServiceMetadata::COMPRESSION_OFF + static_cast<int>(info.compression)));
    metadata.set_cardinality(info.cardinality);
    FL_ASSIGN_OR_RETURN(const auto id,
                        runtime_->Ask(methods::kGetOrRegisterDataset, request, cancel));
    if (!dataset_id.empty() && !id.pipeline_checked())
      FL_RETURN_IF_ERROR(CheckIsRegistered(request.dataset().graph(), id, cancel));
    return id.dataset_id();
  }

  absl::StatusOr<DatasetInfo> Describe(const std::string& dataset_id,
                                       std::stop_token cancel) override {
    wire::DatasetId request;
    request.set_dataset_id(dataset_id);
    FL_ASSIGN_OR_RETURN(const auto found,
                        runtime_->Ask(methods::kGetDataServiceMetadata, request, cancel));
    const wire::DataServiceMetadata& metadata = found.metadata();
    const int compression = metadata.compression() - wire::DataServiceMetadata::COMPRESSION_OFF;
    return DatasetInfo{metadata.element_spec(),
                       static_cast<Compression>(std::clamp(compression, 0, 2)),
                       metadata.cardinality(), found.keeps_cardinality(), found.serves_ranks()};
  }

  std::shared_ptr<const void> Hold(const std::string& dataset_id) override {
    return runtime_->attendant().Hold(dataset_id);
  }

  absl::StatusOr<std::unique_ptr<Reader>> Read(ReadOptions options) override {
    return NewReader(runtime_, std::move(options), {});
  }

 private:
  // TensorFlow's dispatcher keeps the first pipeline of an id, and does not say so.
  absl::Status CheckIsRegistered(std::string_view graph, const wire::DatasetId& id,
                                 const std::stop_token& cancel) {
    FL_ASSIGN_OR_RETURN(const auto kept, runtime_->Ask(methods::kGetDatasetDef, id, cancel));
    const auto fingerprint = [](std::string_view bytes) {
      wire::GraphDef parsed;
      return parsed.ParseFromString(bytes) ? FingerprintGraph(std::move(parsed)).unseeded : "";
    };
    if (fingerprint(graph) == fingerprint(kept.dataset_def().graph())) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("The dataset '", id.dataset_id(),
                     "' is registered with another pipeline, and TensorFlow's dispatcher cannot "
                     "replace one. Choose another dataset_id, or use Feedline's dispatcher."));
  }

  const std::shared_ptr<ClientRuntime> runtime_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Reader>> NewReader(std::shared_ptr<ClientRuntime> runtime,
                                                  ReadOptions options, LinkWatcher watcher) {
  FL_ASSIGN_OR_RETURN(stored::ReaderState start, SettleOptions(options));
  return std::make_unique<EpochReader>(std::move(runtime), std::move(options), std::move(watcher),
                                       std::move(start));
}

int64_t StateVersion() { return kReaderStateVersion; }

std::string StateAtStartOf(int64_t epoch) {
  stored::ReaderState state;
  state.set_epoch(epoch);
  return SealState(std::move(state));
}

absl::StatusOr<int64_t> EpochOfState(std::string_view state) {
  FL_ASSIGN_OR_RETURN(const stored::ReaderState parsed, UnsealState(state));
  return parsed.epoch();
}

absl::StatusOr<std::unique_ptr<Client>> NewClient(const ClientConfig& config,
                                                  ClientRuntime::Options options) {
  FL_ASSIGN_OR_RETURN(auto runtime, ClientRuntime::Create(config, std::move(options)));
  return std::make_unique<ServiceClient>(std::move(runtime));
}

absl::StatusOr<std::unique_ptr<Client>> NewClient(const ClientConfig& config) {
  return NewClient(config, {});
}

}  // namespace feedline
