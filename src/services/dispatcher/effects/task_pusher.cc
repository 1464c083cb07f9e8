#include "services/dispatcher/effects/task_pusher.h"

#include <memory>
#include <utility>

#include "absl/log/absl_log.h"
#include "reactor/macros.h"
#include "transfer/methods.h"

namespace feedline {
namespace {

// A push goes on after the caller has stopped waiting, since a slow worker still gains by it.
constexpr absl::Duration kPushTimeout = absl::Seconds(30);

struct Batch {
  void Finish() {
    if (done != nullptr) std::exchange(done, nullptr)();
  }

  size_t unanswered;
  Callback done;
};

}  // namespace

void TaskPusher::Push(std::vector<wire::TaskDef> tasks, Callback done) {
  FL_DCHECK(loop_.IsCurrent());
  const auto batch = std::make_shared<Batch>(tasks.size(), std::move(done));
  loop_.PostAfter(tasks.empty() ? absl::ZeroDuration() : kPatience, [batch] { batch->Finish(); });

  for (wire::TaskDef& task : tasks) {
    const std::string address = task.worker_address();
    wire::ProcessTaskRequest request;
    *request.mutable_task() = std::move(task);

    auto on_answer = [this, batch, address](const absl::Status& status) {
      if (!status.ok()) {
        ABSL_LOG_EVERY_N_SEC(WARNING, 1)
            << "Cannot reach worker " << address << " (" << status.message()
            << "). Its task waits for its next heartbeat, or until it is presumed dead.";
        // A channel that has failed refuses calls until its next attempt to connect.
        channels_.erase(address);
      }
      if (--batch->unanswered == 0) batch->Finish();
    };
    client_.Send(ChannelTo(address), methods::kProcessTask, request,
                 {.attempt_timeout = kPushTimeout},
                 [this, on_answer](const absl::StatusOr<wire::Empty>& result) {
                   loop_.Post([on_answer, status = result.status()] { on_answer(status); });
                 });
  }
}

void TaskPusher::Delete(const std::string& address, const wire::DeleteTasksRequest& tasks) {
  client_.Send(ChannelTo(address), methods::kDeleteTasks, tasks, {.attempt_timeout = kPushTimeout},
               [](const absl::StatusOr<wire::Empty>& /*result*/) {});
}

const Channel& TaskPusher::ChannelTo(const std::string& address) {
  Channel& channel = channels_[address];
  if (channel == nullptr) channel = credentials_.Connect(address);
  return channel;
}

void TaskPusher::KeepChannelsTo(const WorkerTable& workers) {
  absl::erase_if(channels_, [&](const auto& one) { return workers.IsAbsentOrUnknown(one.first); });
}

}  // namespace feedline
