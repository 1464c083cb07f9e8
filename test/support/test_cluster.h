#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/synthetic/synthetic_engine.h"
#include "feedline/worker.h"
#include "services/dispatcher/server/dispatcher_server.h"
#include "support/test_client.h"
#include "support/testing.h"
#include "transfer/methods.h"

namespace feedline {

// Real servers in this process, on the synthetic engine, and a hand-driven trainer.
class TestCluster {
 public:
  explicit TestCluster(const Environment& environment = {}, const DispatcherConfig& config = {},
                       StoreWrapper wrap_store = nullptr)
      : environment_(environment),
        wrap_store_(std::move(wrap_store)),
        dispatcher_(Started(Must(NewDispatcherServer(config, environment, wrap_store_)))),
        client_(dispatcher_->BoundAddress()) {}

  // At the same address.
  void RestartDispatcher(DispatcherConfig config) {
    config.port = dispatcher_->BoundPort();
    dispatcher_.reset();
    dispatcher_ = Started(Must(NewDispatcherServer(config, environment_, wrap_store_)));
    Must(client_.Call(methods::kGetVersion, {}, {.retry_for = absl::Minutes(1)}));
  }

  DispatcherServer& dispatcher() { return *dispatcher_; }
  TestClient& client() { return client_; }

  WorkerServer& AddWorker(WorkerConfig config = {}) {
    config.dispatcher_address = dispatcher_->BoundAddress();
    return *workers_.emplace_back(Started(Must(NewWorkerServer(config, environment_))));
  }

  std::string Register(const SyntheticDataset& dataset) {
    wire::GetOrRegisterDatasetRequest request;
    request.mutable_dataset()->set_graph(dataset.ToGraph());
    request.mutable_metadata()->set_compression(wire::DataServiceMetadata::COMPRESSION_OFF);
    request.mutable_metadata()->set_cardinality(dataset.count);
    return Must(client_.Call(methods::kGetOrRegisterDataset, request)).dataset_id();
  }

  wire::GetOrCreateIterationRequest NewJob(const SyntheticDataset& dataset, bool dynamic = false,
                                           wire::GetOrCreateJobRequest job = {}) {
    job.set_dataset_id(Register(dataset));
    if (dynamic)
      job.mutable_processing_mode_def()->set_sharding_policy(wire::ProcessingModeDef::DYNAMIC);
    wire::GetOrCreateIterationRequest request;
    request.set_job_id(Must(client_.Call(methods::kGetOrCreateJob, job)).job_id());
    return request;
  }

  wire::IterationClientId Begin(const SyntheticDataset& dataset, bool dynamic = false,
                                const wire::GetOrCreateJobRequest& job = {}) {
    return Must(client_.Call(methods::kGetOrCreateIteration, NewJob(dataset, dynamic, job)));
  }

  wire::ClientHeartbeatResponse Poll(const wire::IterationClientId& id) {
    wire::ClientHeartbeatRequest request;
    request.set_iteration_client_id(id.iteration_client_id());
    return Must(client_.Call(methods::kClientHeartbeat, request));
  }

 private:
  template <typename T>
  static std::unique_ptr<T> Started(std::unique_ptr<T> server) {
    ABSL_CHECK_OK(server->Start());
    return server;
  }

  const Environment environment_;
  const StoreWrapper wrap_store_;
  std::unique_ptr<DispatcherServer> dispatcher_;
  std::vector<std::unique_ptr<WorkerServer>> workers_;
  TestClient client_;
};

// Moves a fake clock on in steps until `pending` is ready.
template <typename Result>
Result AdvanceUntilReady(FakeClock& clock, absl::Duration step, std::future<Result> pending) {
  while (pending.wait_for(std::chrono::microseconds(200)) != std::future_status::ready)
    clock.Advance(step);
  return pending.get();
}

// Reads one task of a synthetic dataset.
class TaskReader {
 public:
  static constexpr int64_t kEnd = -1;
  static constexpr int64_t kSkip = -2;

  explicit TaskReader(const wire::TaskInfo& task) : client_(task.transfer_servers(0).address()) {
    request_.set_task_id(task.task_id());
  }

  wire::GetElementRequest& request() { return request_; }
  TestClient& client() { return client_; }

  auto StartRead(const std::stop_token& cancel = {}) {
    return client_.Start(methods::kGetElement, request_, {.cancel = cancel});
  }

  // The element's number, or kEnd, or kSkip.
  static int64_t NumberIn(const absl::StatusOr<wire::GetElementResponse>& result) {
    const wire::GetElementResponse response = Must(result);
    if (!response.has_uncompressed()) return response.skip_task() ? kSkip : kEnd;
    int64_t number = 0;
    std::memcpy(&number, response.uncompressed().components(0).tensor_content().data(),
                sizeof(number));
    return number;
  }

  int64_t Next() { return NumberIn(StartRead().get()); }

  std::vector<int64_t> Rest() {
    std::vector<int64_t> numbers;
    for (int64_t number = Next(); number != kEnd; number = Next()) numbers.push_back(number);
    return numbers;
  }

 private:
  TestClient client_;
  wire::GetElementRequest request_;
};

// Reads as a stock trainer would, to the end of the epoch.
inline void ReadEpoch(TestCluster& cluster, const wire::IterationClientId& client,
                      std::vector<int64_t>& seen) {
  std::map<int64_t, TaskReader> readers;
  std::set<int64_t> ended;
  for (auto news = cluster.Poll(client); !news.iteration_finished(); news = cluster.Poll(client)) {
    for (const wire::TaskInfo& task : news.task_info()) {
      TaskReader& reader = readers.try_emplace(task.task_id(), task).first->second;
      for (int burst = 0; burst < 100 && !ended.contains(task.task_id()); ++burst) {
        const auto result = reader.StartRead().get();
        if (IsRetryable(result.status())) break;
        const int64_t number = TaskReader::NumberIn(result);
        if (number == TaskReader::kEnd) ended.insert(task.task_id());
        if (number >= 0) seen.push_back(number);
      }
    }
  }
}

}  // namespace feedline
