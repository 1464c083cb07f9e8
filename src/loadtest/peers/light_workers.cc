#include "loadtest/peers/light_workers.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <chrono>
#include <utility>

#include "absl/time/clock.h"
#include "transfer/methods.h"

namespace feedline {

LightWorkerPorts::LightWorkerPorts() = default;

absl::StatusOr<std::unique_ptr<LightWorkerPorts>> LightWorkerPorts::Open(
    EventLoop& loop, const std::string& host, size_t count,
    std::function<void(const wire::TaskDef&)> on_task) {
  std::unique_ptr<LightWorkerPorts> opened(new LightWorkerPorts());
  opened->service_.Handle(
      methods::kProcessTask, [&loop, on_task = std::move(on_task)](auto request, auto call) {
        loop.Post([on_task, request = std::move(request)] { on_task(request.task()); });
        std::move(call).Finish(wire::Empty());
      });
  opened->service_.Handle(methods::kGetWorkerTasks, [](const wire::Empty&, auto call) {
    std::move(call).Finish(wire::GetWorkerTasksResponse());
  });

  grpc::ServerBuilder builder;
  builder.RegisterService(opened->service_.grpc_service());
  // Otherwise the system may give two workers one port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  std::vector<int> ports(count);
  for (int& port : ports)
    builder.AddListeningPort(HostPort{host, 0}.ToString(), grpc::InsecureServerCredentials(),
                             &port);
  opened->server_ = builder.BuildAndStart();
  if (opened->server_ == nullptr) {
    return absl::ResourceExhaustedError(
        absl::StrCat("Cannot open ", count, " ports on ", host, ". Ask for fewer --workers."));
  }
  for (const int port : ports) opened->addresses_.push_back(HostPort{host, port}.ToString());
  return opened;
}

LightWorkerPorts::~LightWorkerPorts() {
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
}

LightWorkers::LightWorkers(PeerGroup& group, const std::vector<std::string>& addresses)
    : group_(group), uid_(absl::ToUnixMicros(absl::Now())) {
  for (const std::string& address : addresses) {
    Member& worker = members_.emplace_back(group, address);
    by_address_[address] = &worker;
    worker.peer.Pause(group.heartbeat_interval * members_.size() / addresses.size(),
                      [this, &worker] { Heartbeat(worker); });
  }
}

void LightWorkers::Accept(const wire::TaskDef& task) {
  const auto worker = by_address_.find(task.worker_address());
  if (worker == by_address_.end() || !worker->second->tasks.insert(task.task_id()).second) return;
  Epoch& epoch = epochs_[task.iteration_id()];
  epoch.tasks[worker->second] = task.task_id();
  if (epoch.tasks.size() == members_.size() && epoch.on_complete != nullptr)
    std::exchange(epoch.on_complete, nullptr)();
}

void LightWorkers::WhenAllHaveTasks(int64_t iteration_id, Callback then) {
  if (Epoch& epoch = epochs_[iteration_id]; epoch.tasks.size() < members_.size()) {
    epoch.on_complete = std::move(then);
  } else {
    std::move(then)();
  }
}

void LightWorkers::FinishTasks(int64_t iteration_id, std::function<void()> then) {
  const Epoch epoch = std::move(epochs_.extract(iteration_id).mapped());
  const auto count_down = [left = std::make_shared<size_t>(epoch.tasks.size()),
                           then = std::move(then)] {
    if (--*left == 0) then();
  };
  for (const auto& [worker, task_id] : epoch.tasks) {
    wire::WorkerUpdateRequest request;
    request.set_worker_address(worker->address);
    auto& update = *request.add_updates();
    update.set_task_id(task_id);
    update.set_completed(true);
    worker->peer.Tell(methods::kWorkerUpdate, request, count_down);
  }
}

void LightWorkers::Leave() {
  leaving_ = true;
  for (Member& worker : members_)
    worker.peer.Pause(absl::ZeroDuration(), [this, &worker] { Heartbeat(worker); });
}

void LightWorkers::Heartbeat(Member& worker) {
  wire::WorkerHeartbeatRequest request;
  request.set_worker_address(worker.address);
  request.set_worker_uid(uid_);
  wire::DataTransferServerInfo& server = *request.add_transfer_servers();
  server.set_protocol("grpc");
  server.set_address(worker.address);
  for (const int64_t id : worker.tasks) {
    request.add_current_tasks(id);
    auto& active = *request.add_active_tasks();
    active.set_task_id(id);
    active.set_processing_time_nsec(kLightPeerElementNs);
  }
  if (leaving_) {
    request.set_intent(wire::WorkerHeartbeatRequest::LEAVE);
    worker.peer.Tell(methods::kWorkerHeartbeat, request, [this, &worker] {
      if (std::exchange(worker.registered, false)) --registered_;
    });
    return;
  }
  worker.peer.Ask(methods::kWorkerHeartbeat, request,
                  [this, &worker, sent_at = worker.peer.BeforeHeartbeat(group_.worker_heartbeats)](
                      const wire::WorkerHeartbeatResponse& response) {
                    if (!std::exchange(worker.registered, true)) ++registered_;
                    for (const wire::TaskDef& task : response.new_tasks()) Accept(task);
                    for (const int64_t id : response.tasks_to_delete()) worker.tasks.erase(id);
                    worker.peer.AfterHeartbeat(group_.worker_heartbeats, sent_at,
                                               [this, &worker] { Heartbeat(worker); });
                  });
}

}  // namespace feedline
