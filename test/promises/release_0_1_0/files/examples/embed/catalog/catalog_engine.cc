#include "catalog/catalog_engine.h"

#include <optional>
#include <string_view>

namespace example {
namespace {

class ShelfPipeline final : public feedline::Pipeline {
 public:
  explicit ShelfPipeline(CatalogService::Shelf shelf) : shelf_(std::move(shelf)) {}

  absl::StatusOr<std::optional<feedline::Element>> Next() override {
    if (next_ == shelf_.size()) return std::nullopt;
    const auto& entry = shelf_[next_++];
    const std::string_view number(reinterpret_cast<const char*>(&entry->number), sizeof(int64_t));
    // The element borrows the entry's bytes, and keeps the entry until they have been sent.
    return feedline::Element{
        .components = {{.dtype = feedline::dtypes::kInt64, .data = {number}},
                       {.dtype = feedline::dtypes::kString, .data = {entry->text}}},
        .owner = entry};
  }

  int64_t size() const override { return std::ssize(shelf_); }

 private:
  const CatalogService::Shelf shelf_;
  size_t next_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<feedline::Pipeline>> CatalogEngine::Build(
    feedline::PipelineSpec spec) {
  const auto dataset = feedline::CustomDataset::FromGraph(spec.graph);
  if (!dataset.has_value())
    return absl::InvalidArgumentError("This worker serves only shelves. Register a CustomDataset.");
  if (spec.shard.has_value() || !spec.split_sources.empty())
    return absl::InvalidArgumentError("Each catalog serves its own texts. Turn sharding off.");
  return std::make_unique<ShelfPipeline>(catalog_->Browse(dataset->description));
}

}  // namespace example
