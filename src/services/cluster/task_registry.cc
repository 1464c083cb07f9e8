#include "services/cluster/task_registry.h"

#include <algorithm>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "cluster/cluster_limits.h"
#include "reactor/macros.h"
#include "services/common/limits.h"

namespace feedline {

absl::StatusOr<std::vector<stored::ClusterTask>> TaskRegistry::Register(const ClusterTaskId& id,
                                                                        std::string_view address) {
  FL_ASSIGN_OR_RETURN(const auto room, MakeRoom(id, address));
  const auto& [task, place] = room;
  std::vector<stored::ClusterTask> changes;
  const auto holder = holders_.find(place);
  const bool taken = holder != holders_.end();
  if (taken && holder->second == task) return changes;
  if (taken || !jobs_[task.job].tasks[task.index].address.empty()) ++generation_;
  if (taken) {
    const ClusterTaskId displaced = holder->second;
    changes.push_back(Set(displaced, {place, task.ToString()}));
  }
  changes.push_back(Set(task, {place, ""}));
  return changes;
}

absl::Status TaskRegistry::Restore(const stored::ClusterTask& record) {
  if (record.generation() > limits::kLargestId ||
      (record.displaced_by().empty() && holders_.contains(record.address()))) {
    return absl::DataLossError("It contradicts the others.");
  }
  FL_ASSIGN_OR_RETURN(const auto room, MakeRoom({record.job(), record.index()}, record.address()));
  Set(room.first, {room.second, record.displaced_by()});
  generation_ = std::max(generation_, record.generation());
  return absl::OkStatus();
}

absl::StatusOr<std::pair<ClusterTaskId, std::string>> TaskRegistry::MakeRoom(
    const ClusterTaskId& given, std::string_view address) {
  FL_ASSIGN_OR_RETURN(ClusterTaskId id, CheckTaskId(given));
  FL_ASSIGN_OR_RETURN(const HostPort place, ParseTaskAddress(id, address));
  const size_t added = std::max<int64_t>(0, id.index + 1 - std::ssize(JobNamed(id.job).tasks));
  if (size_ + added > limits::kClusterTasks ||
      (jobs_.size() >= limits::kClusterJobs && !jobs_.contains(id.job))) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "There is no room for ", id.ToString(), ": a cluster has up to ", limits::kClusterJobs,
        " jobs and ", limits::kClusterTasks, " tasks. Give each cluster a dispatcher of its own."));
  }
  size_ += added;
  for (Job& job = jobs_[id.job]; std::ssize(job.tasks) <= id.index; job.tasks.emplace_back())
    job.absent.insert(job.absent.end(), std::ssize(job.tasks));
  return std::pair(std::move(id), place.ToString());
}

stored::ClusterTask TaskRegistry::Set(const ClusterTaskId& id, Task task) {
  Job& job = jobs_[id.job];
  if (!job.absent.contains(id.index)) holders_.erase(job.tasks[id.index].address);
  if (task.displaced_by.empty()) {
    job.absent.erase(id.index);
    holders_[task.address] = id;
  } else {
    job.absent.insert(id.index);
  }
  stored::ClusterTask record;
  record.set_job(id.job);
  record.set_index(id.index);
  record.set_address(task.address);
  record.set_generation(generation_);
  record.set_displaced_by(task.displaced_by);
  job.tasks[id.index] = std::move(task);
  return record;
}

const TaskRegistry::Job& TaskRegistry::JobNamed(std::string_view name) const {
  static const absl::NoDestructor<Job> empty;
  const auto found = jobs_.find(name);
  return found == jobs_.end() ? *empty : found->second;
}

JobSizes TaskRegistry::SizesFor(const Query& query) const {
  if (!query.expected.empty()) return query.expected;
  JobSizes sizes;
  for (const auto& [name, job] : jobs_) sizes.emplace(name, std::ssize(job.tasks));
  return sizes;
}

bool TaskRegistry::Satisfies(const Query& query) const {
  if (generation_ < query.min_generation) return false;
  if (query.expected.empty()) return holders_.size() == size_;
  return std::ranges::all_of(query.expected, [this](const auto& expected) {
    const Job& job = JobNamed(expected.first);
    return expected.second <= (job.absent.empty() ? std::ssize(job.tasks) : *job.absent.begin());
  });
}

std::string TaskRegistry::Missing(const Query& query) const {
  constexpr size_t kMostNamed = 20;
  std::vector<std::string> missing;
  if (generation_ < query.min_generation)
    missing.push_back(
        absl::StrCat("generation ", query.min_generation, " (now ", generation_, ")"));
  for (const auto& [name, size] : SizesFor(query)) {
    const Job& job = JobNamed(name);
    for (const int64_t index : job.absent) {
      if (index >= size || missing.size() > kMostNamed) break;
      missing.push_back(ClusterTaskId{name, index}.ToString());
      if (const Task& task = job.tasks[index]; !task.displaced_by.empty()) {
        absl::StrAppend(&missing.back(), " (", task.displaced_by, " took its address ",
                        task.address, ")");
      }
    }
    if (const int64_t next = std::ssize(job.tasks); next < size) {
      missing.push_back(ClusterTaskId{name, next}.ToString());
      if (next < size - 1) absl::StrAppend(&missing.back(), " to ", size - 1);
      const auto twin = std::ranges::find_if(jobs_, [&](const auto& other) {
        return other.first != name && absl::EqualsIgnoreCase(other.first, name);
      });
      if (twin != jobs_.end())
        absl::StrAppend(&missing.back(), " (others registered as '", twin->first,
                        "': match the case)");
    }
    if (missing.size() > kMostNamed) break;
  }
  if (missing.size() > kMostNamed) {
    missing.resize(kMostNamed);
    missing.emplace_back("and more");
  }
  return absl::StrJoin(missing, ", ");
}

ClusterSpec TaskRegistry::Spec(const Query& query) const {
  FL_DCHECK(Satisfies(query));
  ClusterSpec spec;
  for (const auto& [name, size] : SizesFor(query)) {
    const std::vector<Task>& tasks = JobNamed(name).tasks;
    std::ranges::transform(tasks.begin(), tasks.begin() + size, std::back_inserter(spec[name]),
                           &Task::address);
  }
  return spec;
}

}  // namespace feedline
