#include "services/worker/task/task_table.h"

#include <mutex>
#include <utility>

#include "absl/strings/str_cat.h"
#include "services/common/limits.h"

namespace feedline {
namespace {

absl::Status ShuttingDown() { return absl::CancelledError("The worker is shutting down."); }

}  // namespace

void TaskTable::Open(std::string address) {
  std::scoped_lock lock(mutex_);
  address_ = std::move(address);
}

void TaskTable::Drain() {
  {
    std::scoped_lock lock(mutex_);
    draining_ = true;
  }
  for (const std::shared_ptr<Task>& task : List()) task->Drain();
}

bool TaskTable::draining() const {
  std::shared_lock lock(mutex_);
  return draining_;
}

void TaskTable::AbandonAll() {
  for (const std::shared_ptr<Task>& task : List()) {
    if (!task->completed()) task->Abandon(ShuttingDown());
  }
}

void TaskTable::Close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (const auto& [id, task] : tasks) task->Abandon(ShuttingDown());
}

absl::Status TaskTable::Add(wire::TaskDef definition) {
  const int64_t id = definition.task_id();
  std::scoped_lock lock(mutex_);
  if (closed_) return ShuttingDown();
  if (tasks_.contains(id)) return absl::OkStatus();
  if (draining_) return absl::UnavailableError("The worker is draining, and takes no new tasks.");
  if (tasks_.size() >= limits::kTasksPerWorker)
    return limits::Busy(limits::kTasksPerWorker, "tasks");
  tasks_[id] = std::make_shared<Task>(runtime_, std::move(definition));
  return absl::OkStatus();
}

bool TaskTable::Remembers(int64_t task_id) const {
  std::shared_lock lock(mutex_);
  return deleted_.contains(task_id);
}

void TaskTable::Delete(int64_t task_id) {
  std::unique_lock lock(mutex_);
  const auto entry = tasks_.extract(task_id);
  if (entry.empty()) return;
  // A task that was cut short must not pass for one that ended.
  if (entry.mapped()->completed() && deleted_.insert(task_id).second)
    deletion_order_.push_back(task_id);
  if (deletion_order_.size() > limits::kRememberedTasks) {
    deleted_.erase(deletion_order_.front());
    deletion_order_.pop_front();
  }
  lock.unlock();
  entry.mapped()->Cancel(
      absl::CancelledError(absl::StrCat("The dispatcher deleted task ", task_id, ".")));
}

absl::StatusOr<std::shared_ptr<Task>> TaskTable::Find(int64_t task_id) const {
  std::shared_lock lock(mutex_);
  if (closed_) return ShuttingDown();
  if (address_.empty()) return absl::UnavailableError("The worker is still starting. Try again.");
  const auto found = tasks_.find(task_id);
  if (found == tasks_.end()) {
    if (deleted_.contains(task_id)) return nullptr;
    // A client can hear of a task before this worker does; let it retry.
    return absl::UnavailableError(
        absl::StrCat("Task ", task_id,
                     " not found. It may be on its way, or the dispatcher may have dropped it."));
  }
  if (const std::string& meant_for = found->second->definition().worker_address();
      meant_for != address_) {
    return absl::InternalError(
        absl::StrCat("Task ", task_id, " was meant for worker ", meant_for, ", but this is ",
                     address_, ". Restart a worker with the worker_address that it had before."));
  }
  return found->second;
}

std::vector<std::shared_ptr<Task>> TaskTable::List() const {
  std::shared_lock lock(mutex_);
  std::vector<std::shared_ptr<Task>> tasks;
  tasks.reserve(tasks_.size());
  for (const auto& [id, task] : tasks_) tasks.push_back(task);
  return tasks;
}

}  // namespace feedline
