#include "services/cluster/rendezvous.h"

#include <algorithm>
#include <utility>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "cluster/cluster_files.h"
#include "cluster/cluster_limits.h"
#include "reactor/macros.h"
#include "reactor/rpc/method_table.h"

namespace feedline {
namespace {

// A task's key has one more slash.
constexpr const char* kClusterIdKey = "cluster/id";

}  // namespace

Rendezvous::Rendezvous(ControlLoop& control, Service& service, const DispatcherConfig& config,
                       const Records& saved)
    : control_(control) {
  Identify(service, config, saved);
  for (const auto& [key, value] : saved) {
    if (key == kClusterIdKey) continue;
    stored::ClusterTask record;
    const absl::Status status = record.ParseFromString(*value)
                                    ? registry_.Restore(record)
                                    : absl::DataLossError("It does not parse.");
    ABSL_LOG_IF(WARNING, !status.ok()) << "Ignoring the stored record " << QuoteInput(key)
                                       << ", so its task must register again. " << status.message();
  }
  control.Serve(service, methods::kRegisterTask, [this](const auto& request, auto call) {
    control_.Reply(std::move(call), Register(request));
  });
  control.Serve(service, methods::kGetClusterSpec,
                [this](const auto& request, auto call) { GetSpec(request, std::move(call)); });
}

// A cluster lasts as long as its journal, or else as long as its address file is used.
void Rendezvous::Identify(Service& service, const DispatcherConfig& config, const Records& saved) {
  const auto stored = saved.find(kClusterIdKey);
  std::string id = stored == saved.end() ? "" : *stored->second;
  if (!IsClusterId(id)) {
    id = config.address_file.empty() ? "" : ReadClusterId(config.address_file);
    if (id.empty()) id = NewClusterId();
    // Only an address file gives it out. The dispatcher's start flushes it.
    if (!config.address_file.empty())
      control_.loop().Post([this, id] { control_.journal.Put(kClusterIdKey, id); });
  }
  Gate& gate = MethodTable::Of(service).gate();
  gate.NameCluster(id);
  wire::ClusterDescription description;
  description.set_id(id);
  for (const Subnet& subnet : gate.credentials().allow_from())
    description.add_allow_from(subnet.ToString());
  service.Handle(methods::kDescribeCluster, [description](const wire::Empty&, auto call) {
    std::move(call).Finish(description);
  });
}

void Rendezvous::CancelWaits() {
  waiters_.clear();
  waiting_ = 0;
}

absl::StatusOr<wire::RegisterTaskResponse> Rendezvous::Register(
    const wire::RegisterTaskRequest& request) {
  FL_DCHECK(control_.loop().IsCurrent());
  FL_ASSIGN_OR_RETURN(const auto changes,
                      registry_.Register({request.job(), request.index()}, request.address()));
  for (const stored::ClusterTask& task : changes) {
    control_.journal.Put(absl::StrCat(kKeyPrefix, task.job(), "/", task.index()),
                         task.SerializeAsString());
    const std::string name = ClusterTaskId{task.job(), task.index()}.ToString();
    if (task.displaced_by().empty()) {
      ABSL_LOG(INFO) << "Cluster task " << name << " is at " << task.address() << " in generation "
                     << task.generation();
    } else {
      ABSL_LOG(WARNING) << "Cluster task " << name << " counts as missing, since "
                        << task.displaced_by() << " has taken its address " << task.address();
    }
  }
  if (!changes.empty()) {
    encoded_for_.reset();
    ReleaseSatisfied();
  }
  wire::RegisterTaskResponse response;
  response.set_generation(registry_.generation());
  return response;
}

void Rendezvous::GetSpec(const wire::GetClusterSpecRequest& request, SpecCall call) {
  FL_DCHECK(control_.loop().IsCurrent());
  absl::StatusOr<JobSizes> expected =
      CheckJobSizes({request.expected().begin(), request.expected().end()});
  if (!expected.ok()) {
    std::move(call).Fail(expected.status());
    return;
  }
  TaskRegistry::Query query{*std::move(expected), request.min_generation()};
  if (registry_.Satisfies(query)) {
    SendSpec(query, std::move(call));
  } else if (waiting_ >= limits::kParkedCalls) {
    std::move(call).Fail(limits::Busy(limits::kParkedCalls, "calls waiting for a cluster spec"));
  } else if (waiters_.size() >= limits::kClusterQueries && !waiters_.contains(query)) {
    std::move(call).Fail(limits::Busy(limits::kClusterQueries, "different awaited cluster specs"));
  } else {
    const auto group = waiters_.try_emplace(std::move(query)).first;
    const uint64_t id = next_waiter_++;
    const absl::Duration wait = std::clamp(absl::Milliseconds(request.wait_ms()),
                                           absl::ZeroDuration(), limits::kClusterWait);
    auto timeout = control_.loop().StartTimer(wait, [=, this] { GiveUp(group, id); });
    group->second.emplace(id, Waiter{std::move(call), std::move(timeout)});
    ++waiting_;
  }
}

void Rendezvous::ReleaseSatisfied() {
  for (auto group = waiters_.begin(); group != waiters_.end();) {
    if (!registry_.Satisfies(group->first)) {
      ++group;
      continue;
    }
    for (auto& [id, waiter] : group->second) SendSpec(group->first, std::move(waiter.call));
    waiting_ -= group->second.size();
    group = waiters_.erase(group);
  }
}

void Rendezvous::GiveUp(Waiters::iterator group, uint64_t id) {
  wire::GetClusterSpecResponse response;
  response.set_generation(registry_.generation());
  response.set_missing(registry_.Missing(group->first));
  control_.Reply(std::move(group->second.extract(id).mapped().call), response);
  --waiting_;
  if (group->second.empty()) waiters_.erase(group);
}

// The answers share one copy, since every task asks and the answer lists every task.
void Rendezvous::SendSpec(const TaskRegistry::Query& query, SpecCall call) {
  if (encoded_for_ != query) {
    wire::GetClusterSpecResponse response;
    response.set_generation(registry_.generation());
    for (const auto& [job, list] : registry_.Spec(query))
      (*response.mutable_jobs())[job].mutable_addresses()->Assign(list.begin(), list.end());
    encoded_ = absl::Cord(response.SerializeAsString());
    encoded_for_ = query;
  }
  control_.ReplyEncoded(std::move(call), encoded_);
}

}  // namespace feedline
