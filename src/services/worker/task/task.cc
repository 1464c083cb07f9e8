#include "services/worker/task/task.h"

#include <algorithm>
#include <utility>

namespace feedline {
namespace {

absl::Status Draining() { return absl::UnavailableError("The worker is draining."); }

}  // namespace

Task::Task(const std::shared_ptr<WorkerRuntime>& runtime, wire::TaskDef definition)
    : runtime_(runtime),
      definition_(std::make_shared<wire::TaskDef>(std::move(definition))),
      supervisor_(std::make_shared<TaskSupervisor>(runtime, definition_)),
      producer_(supervisor_->MakeProducer()) {
  const TaskContext context{runtime, producer_, definition_->task_id()};
  if (definition_->has_num_consumers()) {
    feed_ = MakeRoundRobinFeed(context, definition_->num_consumers());
  } else if (definition_->use_cross_trainer_cache()) {
    // A cache holds more of what is compressed, and compresses once for many reads.
    producer_->CompressWherePays();
    feed_ = MakeCacheFeed(context);
  } else {
    feed_ = MakeFirstComeFeed(context, supervisor_);
  }
}

std::optional<wire::TaskLoad> Task::DescribeLoad() const {
  std::optional<wire::TaskLoad> load = producer_->meter()->Describe();
  if (!load.has_value()) return load;
  const Producer::Queue::Level level = producer_->level();
  load->set_queue_fill(
      std::min(static_cast<double>(level.bytes) / static_cast<double>(level.max_bytes), 1.0));
  load->set_shortage(supervisor_->shortage());
  return load;
}

void Task::GetElement(const wire::GetElementRequest& request, ElementCall call, PeerLookup peer) {
  if (!BeginReading()) {
    std::move(call).Fail(Draining());
    return;
  }
  producer_->EncodeForGetElement();
  if (!producer_->compresses_where_pays() && !runtime_->local_addresses.ContainsPeer(peer())) {
    producer_->CompressWherePays();
  }
  feed_->Read(request, std::move(call));
}

void Task::Subscribe(std::shared_ptr<ReaderConnection> connection, wire::StreamRequest open,
                     bool remote) {
  if (!BeginReading()) {
    connection->End(Draining());
    return;
  }
  if (remote) producer_->CompressWherePays();
  feed_->Subscribe(std::move(connection), std::move(open));
}

bool Task::BeginReading() {
  Use use = use_;
  if (use == Use::kUnread) use_.compare_exchange_strong(use, Use::kRead);
  return use != Use::kRefused;
}

void Task::Cancel(const absl::Status& reason) {
  producer_->Cancel(reason);
  feed_->Cancel(reason);
}

void Task::Abandon(const absl::Status& reason) {
  const size_t queued = producer_->level().items;
  if (!supervisor_->reported()) abandoned_ = true;
  Cancel(reason);
  supervisor_->ReportAbandoned(queued);
}

void Task::Drain() {
  supervisor_->Drain();
  Use unread = Use::kUnread;
  // Under a stock dispatcher only a task's end lets the epoch end without it, so it stays to be
  // read.
  const bool must_end = !definition_->from_feedline() && definition_->num_split_providers() > 0 &&
                        supervisor_->first_come();
  if (must_end) {
    producer_->Start();
  } else if (use_.compare_exchange_strong(unread, Use::kRefused)) {
    Abandon(Draining());
  }
}

bool Task::Settle(absl::Time now) {
  if (supervisor_->reported()) return true;
  const Producer::Queue::Level level = producer_->level();
  if (!level.closed || level.items > 0 || feed_->awaits_acknowledgement()) return false;
  emptied_at_ = std::min(emptied_at_, now);
  // The other feeds keep elements of their own until they come to the end.
  if (!level.end_was_read && (!supervisor_->first_come() || now - emptied_at_ < kLastReadPatience))
    return false;
  if (supervisor_->ended_cleanly()) {
    supervisor_->ReportEnd();
  } else {
    Abandon(Draining());
  }
  return true;
}

}  // namespace feedline
