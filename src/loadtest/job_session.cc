#include "loadtest/job_session.h"

#include <utility>

#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "feedline/client.h"
#include "reactor/macros.h"
#include "transfer/methods.h"

namespace feedline {

JobSession::JobSession(const HostPort& dispatcher, Credentials credentials, std::stop_token stop)
    : address_(dispatcher.ToString()),
      credentials_(std::move(credentials)),
      stop_(std::move(stop)),
      loop_("fl-session"),
      client_(loop_),
      channel_(credentials_.Connect(address_)) {}

void JobSession::Leave() {
  if (!client_id_.has_value()) return;
  client_
      .SendAndWait(channel_, methods::kReleaseIterationClient, *client_id_,
                   {.attempt_timeout = absl::Seconds(2)})
      .IgnoreError();
  client_id_.reset();
}

template <typename Request, typename Response>
absl::StatusOr<Response> JobSession::Ask(Method<Request, Response> method, const Request& request) {
  absl::StatusOr<Response> response = client_.SendAndWait(
      channel_, method, request,
      {.attempt_timeout = absl::Seconds(30), .retry_for = absl::Seconds(3), .cancel = stop_});
  if (response.ok()) return response;
  const absl::Status& error = response.status();
  if (absl::IsUnavailable(error) || absl::IsUnimplemented(error)) {
    return absl::Status(error.code(),
                        absl::StrCat("No tf.data dispatcher answers at ", address_,
                                     ". Start one, or check the address. If one is there, ",
                                     credentials_.MismatchHint(), ". (", error.ToString(), ")"));
  }
  return error;
}

absl::StatusOr<std::string> JobSession::Register(std::string graph, bool compressed) {
  wire::GetOrRegisterDatasetRequest request;
  request.mutable_dataset()->set_graph(std::move(graph));
  request.mutable_metadata()->set_cardinality(-1);
  request.mutable_metadata()->set_compression(compressed
                                                  ? wire::DataServiceMetadata::COMPRESSION_SNAPPY
                                                  : wire::DataServiceMetadata::COMPRESSION_OFF);
  FL_ASSIGN_OR_RETURN(const wire::DatasetId registered,
                      Ask(methods::kGetOrRegisterDataset, request));
  return registered.dataset_id();
}

absl::StatusOr<int> JobSession::CountWorkers() {
  FL_ASSIGN_OR_RETURN(const auto response, Ask(methods::kGetWorkers, wire::Empty()));
  return response.workers_size();
}

absl::StatusOr<int64_t> JobSession::CreateNamedJob(const std::string& dataset_id) {
  wire::GetOrCreateJobRequest request;
  request.set_dataset_id(dataset_id);
  request.set_job_name(absl::StrCat(kTemporaryJobPrefix, absl::Uniform<uint64_t>(absl::BitGen())));
  FL_ASSIGN_OR_RETURN(const auto job, Ask(methods::kGetOrCreateJob, request));
  return job.job_id();
}

absl::Status JobSession::Join(const std::string& dataset_id) {
  // A stock dispatcher accepts a job on an unknown dataset, and then fails every worker's
  // heartbeat.
  wire::DatasetId dataset;
  dataset.set_dataset_id(dataset_id);
  FL_RETURN_IF_ERROR(Ask(methods::kGetDataServiceMetadata, dataset).status());

  wire::GetOrCreateJobRequest job_request;
  job_request.set_dataset_id(dataset_id);
  job_request.set_target_workers(wire::TARGET_WORKERS_ANY);
  FL_ASSIGN_OR_RETURN(const auto job, Ask(methods::kGetOrCreateJob, job_request));
  wire::GetOrCreateIterationRequest request;
  request.set_job_id(job.job_id());
  request.set_repetition(1);
  FL_ASSIGN_OR_RETURN(client_id_, Ask(methods::kGetOrCreateIteration, request));
  return absl::OkStatus();
}

absl::StatusOr<wire::ClientHeartbeatResponse> JobSession::Heartbeat() {
  wire::ClientHeartbeatRequest request;
  if (client_id_.has_value()) request.set_iteration_client_id(client_id_->iteration_client_id());
  return Ask(methods::kClientHeartbeat, request);
}

absl::StatusOr<std::vector<ReadTarget>> JobSession::FindTargets() {
  FL_ASSIGN_OR_RETURN(const auto response, Heartbeat());
  std::vector<ReadTarget> targets;
  for (const wire::TaskInfo& task : response.task_info()) {
    for (const wire::DataTransferServerInfo& offered : task.transfer_servers()) {
      if (offered.protocol() != "grpc") continue;
      FL_ASSIGN_OR_RETURN(HostPort server,
                          ParseServiceAddress("A worker's address", offered.address()));
      FL_ASSIGN_OR_RETURN(server.host, ResolveHost(server.host));
      targets.push_back({std::move(server), task.task_id()});
    }
  }
  return targets;
}

}  // namespace feedline
