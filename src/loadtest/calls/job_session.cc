#include "loadtest/calls/job_session.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/epoch/epoch_session.h"
#include "client/runtime/process.h"
#include "reactor/loop/sleep.h"
#include "reactor/macros.h"
#include "transfer/methods.h"

namespace feedline {
namespace {

constexpr absl::Duration kContactPatience = absl::Seconds(3);
constexpr absl::Duration kReleasePatience = absl::Seconds(2);
// Feedline's dispatcher holds a heartbeat until there is news, but TensorFlow's must be polled.
constexpr absl::Duration kNewsPollPause = absl::Milliseconds(100);

}  // namespace

std::string TemporaryJobName() { return absl::StrCat(kTemporaryJobPrefix, RandomId()); }

JobSession::JobSession(const HostPort& dispatcher, Credentials credentials, TlsContext tls)
    : credentials_(std::move(credentials)),
      tls_(std::move(tls)),
      runtime_(dispatcher, credentials_, {.connect_timeout = kContactPatience}, {}) {}

absl::Status JobSession::Register(const std::string& dataset_id, std::string graph, bool compressed,
                                  int64_t cardinality, const std::stop_token& stop) {
  wire::GetOrRegisterDatasetRequest request;
  request.set_dataset_id(dataset_id);
  request.mutable_dataset()->set_graph(std::move(graph));
  request.mutable_metadata()->set_cardinality(cardinality);
  request.mutable_metadata()->set_compression(compressed
                                                  ? wire::DataServiceMetadata::COMPRESSION_SNAPPY
                                                  : wire::DataServiceMetadata::COMPRESSION_OFF);
  return runtime_.Ask(methods::kGetOrRegisterDataset, request, stop).status();
}

absl::StatusOr<int64_t> JobSession::SizeOfDataset(const std::string& dataset_id,
                                                  const std::stop_token& stop) {
  wire::DatasetId dataset;
  dataset.set_dataset_id(dataset_id);
  FL_ASSIGN_OR_RETURN(const auto found,
                      runtime_.Ask(methods::kGetDataServiceMetadata, dataset, stop));
  return found.metadata().cardinality();
}

absl::StatusOr<int> JobSession::CountWorkers(const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(const auto response, runtime_.Ask(methods::kGetWorkers, wire::Empty(), stop));
  return response.workers_size();
}

absl::StatusOr<int64_t> JobSession::CreateNamedJob(const std::string& dataset_id,
                                                   const std::stop_token& stop) {
  wire::GetOrCreateJobRequest request;
  request.set_dataset_id(dataset_id);
  request.set_job_name(TemporaryJobName());
  FL_ASSIGN_OR_RETURN(const auto job, runtime_.Ask(methods::kGetOrCreateJob, request, stop));
  return job.job_id();
}

absl::Status JobSession::JoinEpoch(const ReadOptions& options, const std::stop_token& stop) {
  FL_ASSIGN_OR_RETURN(
      const auto job,
      runtime_.Ask(methods::kGetOrCreateJob, JobRequestFor(options, runtime_.trainer()), stop));
  FL_ASSIGN_OR_RETURN(
      client_id_, runtime_.Ask(methods::kGetOrCreateIteration,
                               EpochRequestFor(options, runtime_.trainer(), job.job_id()), stop));
  known_.reset();
  return absl::OkStatus();
}

absl::StatusOr<EpochNews> JobSession::AwaitNews(const std::stop_token& stop) {
  const auto task_id = [](const wire::TaskInfo& task) { return task.task_id(); };
  wire::ClientHeartbeatRequest request;
  if (client_id_.has_value()) request.set_iteration_client_id(client_id_->iteration_client_id());
  while (true) {
    if (known_.has_value()) {
      if (known_->edition() == 0) SleepUnlessStopped(kNewsPollPause, stop);
      request.set_known_edition(known_->edition());
    }
    FL_ASSIGN_OR_RETURN(const auto news,
                        runtime_.rpc().SendAndWait(runtime_.dispatcher(), methods::kClientHeartbeat,
                                                   request, runtime_.Persistently(stop)));
    const bool changed =
        !known_.has_value() ||
        !std::ranges::equal(news.task_info(), known_->task_info(), {}, task_id, task_id);
    known_ = news;
    if (news.iteration_finished()) return EpochNews{.finished = true};
    if (!changed) continue;
    FL_ASSIGN_OR_RETURN(std::vector<ListedTask> tasks, FindWorkers(news));
    return EpochNews{std::move(tasks)};
  }
}

void JobSession::Leave() {
  if (!client_id_.has_value()) return;
  runtime_.rpc()
      .SendAndWait(runtime_.dispatcher(), methods::kReleaseIterationClient, *client_id_,
                   {.attempt_timeout = kReleasePatience})
      .IgnoreError();
  client_id_.reset();
}

absl::StatusOr<std::vector<ListedTask>> JobSession::FindWorkers(
    const wire::ClientHeartbeatResponse& news) {
  std::vector<ListedTask> tasks;
  decltype(servers_) servers;
  for (const wire::TaskInfo& task : news.task_info()) {
    const std::pair worker(GrpcAddressOf(task), task.worker_uid());
    if (!servers_.contains(worker)) {
      FL_ASSIGN_OR_RETURN(const HostPort named,
                          ParseServiceAddress("A worker's address", worker.first));
      FL_ASSIGN_OR_RETURN(const std::string ip, ResolveHost(named.host));
      servers_[worker] = {.address = {ip, named.port},
                          .authorization = credentials_.AuthorizationFor(named.host),
                          .tls = tls_,
                          .tls_name = credentials_.TlsNameFor(named.host)};
    }
    tasks.push_back({task.task_id(), worker.first, servers[worker] = servers_[worker]});
  }
  if (!servers.empty()) servers_ = std::move(servers);
  std::ranges::sort(tasks, {}, &ListedTask::worker);
  return tasks;
}

}  // namespace feedline
