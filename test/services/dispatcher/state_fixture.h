#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "services/dispatcher/state/dispatcher_state.h"
#include "support/parsed.h"
#include "support/testing.h"

namespace feedline {

using Policy = wire::ProcessingModeDef;

struct Joined : DispatcherState::PinnedEpoch {
  int64_t client_id = 0;
};

// Plays the trainers and workers around a DispatcherState.
class DispatcherStateTest : public testing::Test {
 protected:
  void Reset(const DispatcherState::Options& options, const std::string& graph = "graph") {
    state_ = std::make_unique<DispatcherState>(options);
    disk_.clear();
    Register("data", graph);
  }

  std::string Register(const std::string& id, const std::string& graph, bool replace = false,
                       bool temporary = false) {
    DatasetRegistry::Offer offer{id,        std::make_shared<std::string>(graph),
                                 metadata_, TraitsOfGraph(graph),
                                 replace,   temporary};
    disk_.merge(Must(state_->datasets().Check(offer, now_)));
    return Must(state_->datasets().Register(offer, now_)).dataset_id();
  }
  void SetUp() override { Reset({}); }

  static wire::GetOrCreateJobRequest JobRequest(const std::string& name,
                                                Policy::ShardingPolicy policy = Policy::OFF) {
    wire::GetOrCreateJobRequest request;
    request.set_dataset_id("data");
    if (!name.empty()) request.set_job_name(name);
    request.mutable_processing_mode_def()->set_sharding_policy(policy);
    return request;
  }

  wire::GetOrCreateIterationRequest EpochRequest(const std::string& name,
                                                 Policy::ShardingPolicy policy = Policy::OFF,
                                                 int64_t ordinal = 1) {
    wire::GetOrCreateIterationRequest request;
    request.set_job_id(Must(state_->GetOrCreateJob(JobRequest(name, policy), now_)).job_id());
    request.set_repetition(ordinal);
    return request;
  }

  Joined Join(const std::string& name, Policy::ShardingPolicy policy = Policy::OFF,
              int64_t ordinal = 1) {
    return Admit(EpochRequest(name, policy, ordinal), policy == Policy::DYNAMIC ? 1 : 0);
  }

  Joined Admit(const wire::GetOrCreateIterationRequest& epoch, int64_t num_split_sources) {
    Joined admission{Must(state_->Pin(epoch, {num_split_sources}))};
    admission.client_id = Must(state_->AddClient(admission.epoch_id, now_)).iteration_client_id();
    state_->Unpin(admission.epoch_id, now_);
    return admission;
  }

  wire::WorkerHeartbeatResponse Beat(const std::string& worker,
                                     const std::vector<int64_t>& held = {},
                                     const std::string& tag = "tag") {
    wire::WorkerHeartbeatRequest request;
    request.set_worker_address(worker);
    request.add_worker_tags(tag);
    request.mutable_current_tasks()->Add(held.begin(), held.end());
    return Must(state_->WorkerHeartbeat(request, now_));
  }

  static wire::WorkerHeartbeatRequest FeedlineWorker(const std::string& address,
                                                     const std::vector<int64_t>& held = {}) {
    wire::WorkerHeartbeatRequest request;
    request.set_worker_address(address);
    request.set_is_feedline(true);
    request.set_heartbeat_interval_ms(5000);
    request.mutable_current_tasks()->Add(held.begin(), held.end());
    return request;
  }

  wire::WorkerHeartbeatResponse Beat(const wire::WorkerHeartbeatRequest& request) {
    return Must(state_->WorkerHeartbeat(request, now_));
  }

  // Lets time pass, with every other worker answering its probes, until this one is presumed dead.
  void Kill(const std::string& worker) {
    while (!state_->workers().all().at(worker).absent()) {
      for (const std::string& address : state_->Tick(now_ += absl::Seconds(1))) {
        state_->OnProbed(address, address == worker ? absl::UnavailableError("") : absl::OkStatus(),
                         now_);
      }
    }
  }

  std::string Warnings() { return absl::StrJoin(state_->TakeEffects().warnings, "\n"); }

  const Records& Disk() {
    for (const auto& [key, value] : state_->TakeChanges()) disk_[key] = value;
    std::erase_if(disk_, [](const auto& record) { return record.second == nullptr; });
    return disk_;
  }

  void Restart(DispatcherState::Options options) {
    const Records& records = Disk();
    options.stored = true;
    state_ = std::make_unique<DispatcherState>(options);
    ABSL_CHECK_OK(state_->Restore(records, now_));
  }

  absl::StatusOr<wire::ClientHeartbeatResponse> Poll(const Joined& client) {
    wire::ClientHeartbeatRequest request;
    request.set_iteration_client_id(client.client_id);
    return Parsed<wire::ClientHeartbeatResponse>(state_->ClientHeartbeat(request, now_));
  }

  bool IsHeld(const Joined& client, absl::Time now) {
    wire::ClientHeartbeatRequest request;
    request.set_iteration_client_id(client.client_id);
    return state_->HoldHeartbeat(request, now).has_value();
  }

  void Complete(const std::vector<int64_t>& tasks) {
    wire::WorkerUpdateRequest request;
    for (const int64_t id : tasks) {
      auto& update = *request.add_updates();
      update.set_task_id(id);
      update.set_completed(true);
    }
    state_->WorkerUpdate(request, now_);
  }

  void Release(const Joined& client) { Must(state_->ReleaseClient(client.client_id, now_)); }

  void Pass(absl::Duration time) { state_->Housekeep(now_ += time); }

  bool IsDeleted(const wire::TaskDef& task) {
    return !Beat(task.worker_address(), {task.task_id()}).tasks_to_delete().empty();
  }

  std::unique_ptr<DispatcherState> state_;
  wire::DataServiceMetadata metadata_;
  Records disk_;
  absl::Time now_;
};

}  // namespace feedline
