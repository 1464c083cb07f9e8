#pragma once

#include <memory>
#include <utility>

#include "catalog/catalog.h"
#include "feedline/engine.h"

namespace example {

// Makes each shelf a dataset of (int64 number, string text), straight from the catalog's memory.
// A CustomDataset's description is the shelf's name.
class CatalogEngine final : public feedline::Engine {
 public:
  explicit CatalogEngine(std::shared_ptr<const CatalogService> catalog)
      : catalog_(std::move(catalog)) {}

  absl::StatusOr<std::unique_ptr<feedline::Pipeline>> Build(feedline::PipelineSpec spec) override;

 private:
  const std::shared_ptr<const CatalogService> catalog_;
};

}  // namespace example
