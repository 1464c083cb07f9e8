#pragma once

#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "feedline/client.h"

// The calls of /feedline.Catalog, which proto/feedline/wire/catalog.proto describes. Each blocks,
// until `cancel` is signalled.
namespace feedline {

namespace wire {
class Catalog;
}  // namespace wire

// Datasets are in the order of their ids, and jobs in that of their names.
absl::StatusOr<wire::Catalog> ListCatalog(const ClientConfig& config,
                                          const std::stop_token& cancel);
// Returns the catalog as JSON, with the proto's own field names.
absl::StatusOr<std::string> ListCatalogAsJson(const ClientConfig& config,
                                              const std::stop_token& cancel);

// Removes the job if `job_name` is not empty, and otherwise the dataset.
absl::Status RemoveFromCatalog(const ClientConfig& config, const std::string& dataset_id,
                               const std::string& job_name, bool force,
                               const std::stop_token& cancel);

}  // namespace feedline
