#include "client/catalog.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/runtime/client_runtime.h"
#include "reactor/macros.h"
#include "reactor/rpc/codec.h"
#include "transfer/methods.h"

namespace feedline {
namespace {

template <typename Request, typename Response>
absl::StatusOr<Response> AskCatalog(const ClientConfig& config, Method<Request, Response> method,
                                    const Request& request, const std::stop_token& cancel) {
  FL_ASSIGN_OR_RETURN(const auto runtime, ClientRuntime::Create(config, {}));
  absl::StatusOr<Response> response = runtime->Ask(method, request, cancel);
  if (!absl::IsUnimplemented(response.status())) return response;
  return absl::UnimplementedError(absl::StrCat(
      "The server at ", runtime->dispatcher_address(),
      " cannot list or remove datasets and jobs. Give the address of Feedline's dispatcher."));
}

}  // namespace

absl::StatusOr<wire::Catalog> ListCatalog(const ClientConfig& config,
                                          const std::stop_token& cancel) {
  FL_ASSIGN_OR_RETURN(wire::Catalog catalog, AskCatalog(config, methods::kListCatalog, {}, cancel));
  std::ranges::sort(*catalog.mutable_datasets(), {}, &wire::Catalog::Dataset::id);
  std::ranges::sort(*catalog.mutable_jobs(), {}, &wire::Catalog::Job::name);
  return catalog;
}

absl::StatusOr<std::string> ListCatalogAsJson(const ClientConfig& config,
                                              const std::stop_token& cancel) {
  FL_ASSIGN_OR_RETURN(const wire::Catalog catalog, ListCatalog(config, cancel));
  return ToJson(catalog, /*indented=*/true);
}

absl::Status RemoveFromCatalog(const ClientConfig& config, const std::string& dataset_id,
                               const std::string& job_name, bool force,
                               const std::stop_token& cancel) {
  const auto remove = [&](auto method, auto request) {
    request.set_dataset_id(dataset_id);
    request.set_force(force);
    return AskCatalog(config, method, request, cancel).status();
  };
  if (job_name.empty()) return remove(methods::kRemoveDataset, wire::RemoveDatasetRequest());
  wire::RemoveJobRequest job;
  job.set_name(job_name);
  return remove(methods::kRemoveJob, job);
}

}  // namespace feedline
