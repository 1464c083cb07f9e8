#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "feedline/service.h"
#include "feedline/wire/common.pb.h"
#include "services/worker/feeds/feed.h"
#include "services/worker/production/producer.h"
#include "services/worker/runtime/runtime.h"
#include "services/worker/task/task_supervisor.h"

namespace feedline {

// One iteration on this worker: a producer, and the feed that its definition asks for. Its end is
// reported as a reader is told of it; any sooner and the dispatcher could end the epoch with
// elements still queued here. Thread-safe; nothing here blocks. Cancel it before it goes.
class Task {
 public:
  // How long a drained task waits to tell a reader of its end, which spares that reader some
  // retries.
  static constexpr absl::Duration kLastReadPatience = absl::Seconds(1);

  Task(const std::shared_ptr<WorkerRuntime>& runtime, wire::TaskDef definition);

  const wire::TaskDef& definition() const { return *definition_; }
  bool completed() const {
    return supervisor_->reported() && supervisor_->ended_cleanly() && !abandoned_;
  }
  absl::Duration time_per_element() const { return producer_->time_per_element(); }
  bool unread() const { return use_ == Use::kUnread; }
  // Nullopt before the first read.
  std::optional<wire::TaskLoad> DescribeLoad() const;

  void WaiveAdmission() { supervisor_->WaiveAdmission(); }

  void GetElement(const wire::GetElementRequest& request, ElementCall call, PeerLookup peer);
  // Takes a stream whose first request was `open`. `remote` says that it is from another machine.
  void Subscribe(std::shared_ptr<ReaderConnection> connection, wire::StreamRequest open,
                 bool remote);

  // Fails the waiting and later reads with `reason`, and frees the pipeline.
  void Cancel(const absl::Status& reason);

  // The same, and tells the dispatcher unless the task had ended.
  void Abandon(const absl::Status& reason);

  // Call Drain once, and then Settle from one thread until it returns true: nothing is left to
  // serve, and the report is on its way.
  void Drain();
  bool Settle(absl::Time now);

 private:
  enum class Use : uint8_t { kUnread, kRead, kRefused };

  // False if a drain came first.
  bool BeginReading();

  const std::shared_ptr<WorkerRuntime> runtime_;
  const std::shared_ptr<const wire::TaskDef> definition_;
  const std::shared_ptr<TaskSupervisor> supervisor_;
  const std::shared_ptr<Producer> producer_;
  std::shared_ptr<Feed> feed_;
  std::atomic<Use> use_ = Use::kUnread;
  std::atomic<bool> abandoned_ = false;
  absl::Time emptied_at_ = absl::InfiniteFuture();
};

}  // namespace feedline
