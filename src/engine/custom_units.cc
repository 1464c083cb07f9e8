#include "engine/custom_units.h"

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "engine/errors.h"
#include "feedline/mutex.h"
#include "reactor/macros.h"
#include "transfer/datasets/dataset_kind.h"
#include "units/record_stream.h"

namespace feedline {
namespace {

absl::crc32c_t WithNumber(absl::crc32c_t sum, int64_t number) {
  return absl::ExtendCrc32c(sum, {reinterpret_cast<const char*>(&number), sizeof(number)});
}

absl::crc32c_t WithPiece(absl::crc32c_t sum, std::string_view piece) {
  return absl::ExtendCrc32c(WithNumber(sum, std::ssize(piece)), piece);
}

uint32_t ChecksumOfElement(const Element& element) {
  absl::crc32c_t sum{0};
  if (element.compressed.has_value()) sum = WithPiece(sum, element.compressed->snappy_block);
  for (const Component& component : element.components) {
    for (const int64_t size : component.shape) sum = WithNumber(sum, size);
    for (const std::string_view piece : component.data) sum = WithPiece(sum, piece);
  }
  return static_cast<uint32_t>(sum);
}

// The splits of one unit, which its pipeline takes from any thread.
struct UnitSplits {
  std::vector<Split> splits;
  std::atomic<size_t> next = 0;
};

class UnitSplitSource final : public SplitSource {
 public:
  explicit UnitSplitSource(std::shared_ptr<UnitSplits> unit) : unit_(std::move(unit)) {}

  absl::StatusOr<std::optional<Split>> Next() override {
    const size_t index = unit_->next++;
    if (index >= unit_->splits.size()) return std::nullopt;
    return std::move(unit_->splits[index]);
  }

  absl::Status Reset() override {
    return absl::FailedPreconditionError(
        "The pipeline makes a second pass over its splits. Set CustomDataset::repeats.");
  }

  int64_t size() const override { return std::ssize(unit_->splits); }

 private:
  const std::shared_ptr<UnitSplits> unit_;
};

class CustomUnitPipeline final : public UnitPipeline, UnitBodies<Element> {
 public:
  CustomUnitPipeline(std::shared_ptr<Engine> engine, PipelineSpec spec, UnitTask task)
      : engine_(std::move(engine)),
        graph_(spec.graph),
        spec_(std::move(spec)),
        task_(std::move(task)) {}

  absl::StatusOr<std::optional<Element>> Next() override {
    RecordStream<Element>::Step step = records_.Next();
    auto* next = std::get_if<NamedRecord<Element>>(&step);
    if (next == nullptr) return std::nullopt;
    made_ = next->name;
    return std::move(next->record);
  }

  void Cancel() override {
    MutexLock lock(mutex_);
    cancelled_ = true;
    if (source_ != nullptr) source_->Cancel();
    if (body_ != nullptr) body_->Cancel();
  }

  Label TakeLabel() override { return {made_}; }

 private:
  absl::Status Open(const Unit& unit) override {
    FL_RETURN_IF_ERROR(Replace(body_, {}));
    const absl::Status listed = ListSplits(unit);
    // After an error, nothing says where the source stands.
    if (!listed.ok()) position_ = INT64_MAX;
    FL_RETURN_IF_ERROR(listed);
    PipelineSpec spec{.graph = graph_,
                      .skip_compression = spec_.skip_compression,
                      .autotune_ram_budget = spec_.autotune_ram_budget,
                      .cpus = spec_.cpus};
    spec.split_sources.push_back(std::make_unique<UnitSplitSource>(splits_));
    FL_ASSIGN_OR_RETURN(std::unique_ptr<Pipeline> body, engine_->Build(std::move(spec)));
    return Replace(body_, std::move(body));
  }

  absl::StatusOr<std::optional<Made>> Next(int64_t /*input*/) override {
    FL_ASSIGN_OR_RETURN(std::optional<Element> element, body_->Next());
    if (!element.has_value()) return std::nullopt;
    const uint32_t checksum = ChecksumOfElement(*element);
    return Made{*std::move(element), checksum};
  }

  void Close(int64_t /*input*/, UnitSummary& summary) override {
    if (source_ended_) summary.source_size = position_;
    summary.source_before = static_cast<uint32_t>(checksum_before_);
    summary.source_after = static_cast<uint32_t>(checksum_);
    if (const size_t used = splits_->next;
        used < splits_->splits.size() && !task_.supply->stopping()) {
      task_.supply->Fail(absl::FailedPreconditionError(absl::StrCat(
          "A pipeline of the CustomDataset ended after ", used, " of its ", splits_->splits.size(),
          " splits. Under dynamic sharding it must use all of spec.split_sources.")));
    }
  }

  // Reads the source through the unit's end. Its running checksum shows whether workers agree.
  absl::Status ListSplits(const Unit& unit) {
    if (position_ > unit.begin) FL_RETURN_IF_ERROR(RestartSource());
    splits_ = std::make_shared<UnitSplits>();
    checksum_before_ = checksum_;
    while (!source_ended_ && position_ < unit.end) {
      if (task_.supply->stopping()) return absl::CancelledError("The task is stopping.");
      FL_ASSIGN_OR_RETURN(std::optional<Split> split, source_->Next());
      source_ended_ = !split.has_value();
      if (source_ended_) break;
      checksum_ = WithPiece(checksum_, *split);
      if (position_++ < unit.begin) {
        checksum_before_ = checksum_;
      } else {
        splits_->splits.push_back(*std::move(split));
      }
    }
    return CheckSize(source_ended_ ? position_ : source_->size());
  }

  absl::Status CheckSize(int64_t size) const {
    const int64_t planned = task_.plan.inputs.front().size;
    if (size < 0 || planned < 0 || size == planned) return absl::OkStatus();
    return absl::DataLossError(absl::StrCat(
        "The CustomDataset has ", planned, " splits on the dispatcher, and ", size,
        " on a worker. Make MakeSplitSources give the same on all servers, for a whole epoch."));
  }

  absl::Status RestartSource() {
    absl::StatusOr<SplitSources> sources = engine_->MakeSplitSources(graph_);
    if (absl::IsUnimplemented(sources.status()) || (sources.ok() && sources->size() != 1)) {
      return absl::FailedPreconditionError(
          "A worker's engine does not give the CustomDataset's one source of splits. Give it the "
          "same MakeSplitSources as the dispatcher's.");
    }
    FL_RETURN_IF_ERROR(Explained(sources.status(), "A worker cannot list the dataset's splits"));
    position_ = 0;
    source_ended_ = false;
    checksum_ = absl::crc32c_t{0};
    return Replace(source_, std::move(sources->front()));
  }

  // The old one is destroyed outside the lock.
  template <typename Cancellable>
  absl::Status Replace(std::unique_ptr<Cancellable>& old, std::unique_ptr<Cancellable> with) {
    MutexLock lock(mutex_);
    old.swap(with);
    return cancelled_ ? absl::CancelledError("The task was cancelled.") : absl::OkStatus();
  }

  const std::shared_ptr<Engine> engine_;
  const std::string graph_;
  // Its graph is no longer valid.
  const PipelineSpec spec_;
  const UnitTask task_;
  RecordStream<Element> records_{task_.plan, /*batch_size=*/1, *this, *task_.supply};
  RecordRun made_;

  // How many splits the source has given. It is past every unit while there is no source.
  int64_t position_ = INT64_MAX;
  bool source_ended_ = false;
  absl::crc32c_t checksum_{0};
  absl::crc32c_t checksum_before_{0};
  std::shared_ptr<UnitSplits> splits_;

  // The pipeline's thread changes the pointers under this, and uses them without it.
  Mutex mutex_;
  bool cancelled_ ABSL_GUARDED_BY(mutex_) = false;
  std::unique_ptr<SplitSource> source_;
  std::unique_ptr<Pipeline> body_;
};

class CustomUnitEngine final : public UnitEngine {
 public:
  explicit CustomUnitEngine(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

  absl::StatusOr<std::optional<UnitPlan>> PlanUnits(const PlanRequest& request) override {
    const std::optional<CustomDataset> dataset = CustomDataset::FromGraph(request.graph);
    if (!dataset.has_value() || dataset->repeats || request.shard.has_value()) return std::nullopt;
    FL_ASSIGN_OR_RETURN(const SplitSources sources, engine_->MakeSplitSources(request.graph));
    if (sources.size() != 1) return std::nullopt;
    const int64_t size = sources.front()->size();
    // Coordinated tasks never end, and only the pipeline knows whether a few splits last for ever.
    if (request.consumers > 0 && size != kEndlessSize) return std::nullopt;
    return UnitPlan{.inputs = {{.size = size >= 0 || size == kEndlessSize ? size : kUnknownSize,
                                .expands = true}}};
  }

  absl::StatusOr<std::unique_ptr<UnitPipeline>> BuildUnits(PipelineSpec spec,
                                                           UnitTask task) override {
    return std::make_unique<CustomUnitPipeline>(engine_, std::move(spec), std::move(task));
  }

 private:
  const std::shared_ptr<Engine> engine_;
};

}  // namespace

std::shared_ptr<UnitEngine> UnitEngineFor(const std::shared_ptr<Engine>& engine,
                                          std::string_view graph) {
  if (auto own = std::dynamic_pointer_cast<UnitEngine>(engine)) return own;
  if (KindOfGraph(graph) != DatasetKind::kCustom) return nullptr;
  return std::make_shared<CustomUnitEngine>(engine);
}

}  // namespace feedline
