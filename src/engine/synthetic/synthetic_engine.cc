#include "engine/synthetic/synthetic_engine.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <random>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "feedline/wire/graph.pb.h"
#include "reactor/macros.h"
#include "transfer/datasets/dataset_kind.h"
#include "units/record_stream.h"

namespace feedline {
namespace {

absl::StatusOr<SyntheticDataset> FromGraph(std::string_view graph) {
  wire::GraphDef parsed;
  if (KindOfGraph(graph) != DatasetKind::kSynthetic || !parsed.ParseFromString(graph))
    return absl::InvalidArgumentError("The graph is not a synthetic dataset.");
  auto& attributes = *parsed.mutable_node(0)->mutable_attr();
  const SyntheticDataset dataset{
      .element_bytes = attributes["element_bytes"].i(),
      .count = attributes["count"].i(),
      .production_time = absl::Microseconds(attributes["production_time_us"].i()),
      .compressibility = attributes["compressibility"].f()};
  const bool valid = dataset.element_bytes >= 0 &&
                     dataset.element_bytes <= SyntheticDataset::kMaxElementBytes &&
                     dataset.count >= SyntheticDataset::kEndless &&
                     dataset.production_time >= absl::ZeroDuration() &&
                     dataset.production_time <= SyntheticDataset::kMaxProductionTime &&
                     dataset.compressibility >= 0 && dataset.compressibility <= 1;
  if (valid) return dataset;
  return absl::InvalidArgumentError(absl::StrFormat(
      "A synthetic dataset needs element_bytes from 0 to 1 GiB, a count of at least -1, a "
      "production time from 0 to 1m and a compressibility from 0 to 1, but got %d, %d, %v and %v.",
      dataset.element_bytes, dataset.count, dataset.production_time, dataset.compressibility));
}

std::string_view BytesOf(const int64_t& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

class IndexSource final : public SplitSource {
 public:
  // Yields the indices below `count` that belong to `shard`.
  IndexSource(int64_t count, StaticShard shard) : count_(count), shard_(shard) {}

  absl::StatusOr<std::optional<Split>> Next() override {
    const int64_t index = next_++ * shard_.count + shard_.index;
    if (count_ != SyntheticDataset::kEndless && index >= count_) return std::nullopt;
    wire::Tensor split;
    split.set_dtype(wire::DT_INT64);
    split.set_tensor_content(BytesOf(index));
    return split.SerializeAsString();
  }

  absl::Status Reset() override {
    next_ = 0;
    return absl::OkStatus();
  }

  std::string Bookmark() override { return absl::StrCat(next_.load()); }

  absl::Status GoTo(const std::string& bookmark) override {
    int64_t next = 0;
    if (!absl::SimpleAtoi(bookmark, &next))
      return absl::DataLossError("The bookmark is not a number.");
    next_ = next;
    return absl::OkStatus();
  }

  void Cancel() override {}

  int64_t size() const override {
    if (count_ == SyntheticDataset::kEndless) return count_;
    return count_ / shard_.count + (shard_.index < count_ % shard_.count ? 1 : 0);
  }

 private:
  const int64_t count_;
  const StaticShard shard_;
  std::atomic<int64_t> next_ = 0;
};

class ElementMaker {
 public:
  explicit ElementMaker(const SyntheticDataset& dataset)
      : production_time_(dataset.production_time),
        payload_(std::make_shared<std::string>(dataset.Payload())) {}

  Element Make(int64_t index) const {
    const auto storage = std::make_shared<Storage>(payload_, index);
    absl::SleepFor(production_time_);
    return {.components = {{wire::DT_INT64, {}, {BytesOf(storage->index)}},
                           {wire::DT_UINT8, {std::ssize(*payload_)}, {*payload_}}},
            .owner = storage};
  }

 private:
  struct Storage {
    std::shared_ptr<const std::string> payload;
    int64_t index = 0;
  };

  const absl::Duration production_time_;
  const std::shared_ptr<const std::string> payload_;
};

// A record is an element's index, so that one which is skipped takes no time.
class SyntheticUnitPipeline final : public UnitPipeline, UnitBodies<int64_t> {
 public:
  SyntheticUnitPipeline(const SyntheticDataset& dataset, UnitTask task)
      : maker_(dataset), size_(dataset.count), task_(std::move(task)) {}

  absl::StatusOr<std::optional<Element>> Next() override {
    const RecordStream<int64_t>::Step step = records_.Next();
    const auto* next = std::get_if<NamedRecord<int64_t>>(&step);
    if (next == nullptr) return std::nullopt;
    made_ = next->name;
    return maker_.Make(*next->record);
  }

  Label TakeLabel() override { return {made_}; }
  int64_t size() const override { return size_; }

 private:
  absl::Status Open(const Unit& unit) override {
    next_ = unit.begin;
    end_ = unit.end;
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<Made>> Next(int64_t /*input*/) override {
    if (next_ >= end_) return std::nullopt;
    const int64_t index = next_++;
    return Made{index, static_cast<uint32_t>(index)};
  }

  void Close(int64_t /*input*/, UnitSummary& /*summary*/) override {}

  const ElementMaker maker_;
  const int64_t size_;
  const UnitTask task_;
  RecordStream<int64_t> records_{task_.plan, /*batch_size=*/1, *this, *task_.supply};
  int64_t next_ = 0;
  int64_t end_ = 0;
  RecordRun made_;
};

class SyntheticPipeline final : public Pipeline {
 public:
  SyntheticPipeline(const SyntheticDataset& dataset, std::unique_ptr<SplitSource> indices)
      : maker_(dataset), indices_(std::move(indices)) {}

  absl::StatusOr<std::optional<Element>> Next() override {
    FL_ASSIGN_OR_RETURN(const std::optional<Split> split, indices_->Next());
    if (!split.has_value()) return std::nullopt;
    wire::Tensor scalar;
    int64_t index = 0;
    if (!scalar.ParseFromString(*split) || scalar.tensor_content().size() != sizeof(index))
      return absl::InvalidArgumentError("A synthetic dataset's split must be an int64 scalar.");
    std::memcpy(&index, scalar.tensor_content().data(), sizeof(index));
    return maker_.Make(index);
  }

  absl::StatusOr<Checkpoint> Save() override {
    const std::optional<SplitPlace> place = indices_->place();
    if (!place.has_value()) return Pipeline::Save();
    return Checkpoint{absl::StrCat(place->next_split)};
  }

  absl::Status Restore(const Checkpoint& checkpoint) override {
    SplitPlace place;
    if (checkpoint.size() != 1 || !absl::SimpleAtoi(checkpoint[0], &place.next_split))
      return absl::DataLossError("The checkpoint is not a synthetic dataset's.");
    indices_->ReturnTo(place);
    return absl::OkStatus();
  }

  int64_t size() const override { return indices_->size(); }

 private:
  const ElementMaker maker_;
  const std::unique_ptr<SplitSource> indices_;
};

}  // namespace

std::string SyntheticDataset::ToGraph() const {
  wire::GraphDef graph;
  wire::NodeDef& node = *graph.add_node();
  node.set_name("dataset");
  node.set_op(kSyntheticOp);
  auto& attributes = *node.mutable_attr();
  attributes["element_bytes"].set_i(element_bytes);
  attributes["count"].set_i(count);
  attributes["production_time_us"].set_i(absl::ToInt64Microseconds(production_time));
  attributes["compressibility"].set_f(static_cast<float>(compressibility));
  return graph.SerializeAsString();
}

std::string SyntheticDataset::Payload() const {
  // Short enough that Snappy, which speeds up as it finds nothing, does not skip over the zeros.
  constexpr size_t kStretch = 1024;
  const auto noisy = static_cast<size_t>((1 - compressibility) * kStretch);
  std::string payload(element_bytes, '\0');
  std::mt19937_64 random(element_bytes);
  for (size_t start = 0; start < payload.size(); start += kStretch) {
    const size_t end = std::min(start + noisy, payload.size());
    for (size_t i = start; i < end; i += sizeof(uint64_t)) {
      const uint64_t noise = random();
      std::memcpy(&payload[i], &noise, std::min(sizeof(noise), end - i));
    }
  }
  return payload;
}

absl::StatusOr<std::unique_ptr<Pipeline>> SyntheticEngine::Build(PipelineSpec spec) {
  FL_ASSIGN_OR_RETURN(const SyntheticDataset dataset, FromGraph(spec.graph));
  return std::make_unique<SyntheticPipeline>(
      dataset, spec.split_sources.empty() ? std::make_unique<IndexSource>(
                                                dataset.count, spec.shard.value_or(StaticShard()))
                                          : std::move(spec.split_sources.front()));
}

absl::StatusOr<SplitSources> SyntheticEngine::MakeSplitSources(std::string_view graph) {
  FL_ASSIGN_OR_RETURN(const SyntheticDataset dataset, FromGraph(graph));
  SplitSources sources;
  sources.push_back(std::make_unique<IndexSource>(dataset.count, StaticShard()));
  return sources;
}

absl::StatusOr<std::optional<UnitPlan>> SyntheticEngine::PlanUnits(const PlanRequest& request) {
  FL_ASSIGN_OR_RETURN(const SyntheticDataset dataset, FromGraph(request.graph));
  if (request.shard.has_value()) return std::nullopt;
  return UnitPlan{.inputs = {{.size = dataset.count}}};
}

absl::StatusOr<std::unique_ptr<UnitPipeline>> SyntheticEngine::BuildUnits(PipelineSpec spec,
                                                                          UnitTask task) {
  FL_ASSIGN_OR_RETURN(const SyntheticDataset dataset, FromGraph(spec.graph));
  return std::make_unique<SyntheticUnitPipeline>(dataset, std::move(task));
}

}  // namespace feedline
