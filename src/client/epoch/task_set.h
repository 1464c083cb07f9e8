#pragma once

#include <functional>
#include <memory>

#include "client/links/reader_context.h"
#include "feedline/wire/dispatcher.pb.h"
#include "units/reading.h"
#include "units/taken_records.h"

namespace feedline {

// Reads an epoch's tasks into the inbox, and finishes the inbox when the epoch ends. Each way of
// sharing a job has its own subclass. Used only on the client's loop.
class TaskSet {
 public:
  virtual ~TaskSet() = default;

  // Takes the terms of an epoch that has units, before the first Update.
  virtual absl::Status Begin(const wire::UnitTerms& /*terms*/) { return absl::OkStatus(); }

  // Takes each heartbeat's reply. None follows one that says that the epoch has finished.
  virtual void Update(const wire::ClientHeartbeatResponse& news) = 0;

  virtual void Describe(wire::ClientHeartbeatRequest& /*heartbeat*/) {}

  // Whether only news from the dispatcher can bring another element or the end.
  virtual bool idle() const = 0;

  // If the reader is waiting only for a worker that it has never reached, returns that worker's
  // address. Otherwise returns an empty string.
  virtual std::string UnreachedWorker() const = 0;

  // As Link::Leave, but it does not wait long for a worker that is out of reach.
  virtual void Leave(const Scope::Hold& /*hold*/) {}
  // Adds the reader's last claims or report to `release`. Call it last, once Leave has let go of
  // its hold.
  virtual void DescribeParting(wire::IterationClientId& /*release*/) {}

  // Fills in what the trainer has taken, unless that is nothing. Only after Begin.
  virtual absl::Status Save(stored::ReaderState& /*state*/) { return absl::OkStatus(); }
};

// Takes elements from whichever task has them. `on_idle` runs when the last task ends.
std::unique_ptr<TaskSet> MakeFirstComeTasks(const ReaderContext& context,
                                            std::function<void()> on_idle);

// A coordinated read: one element from each task in turn, in step with the other consumers.
std::unique_ptr<TaskSet> MakeRoundTasks(const ReaderContext& context);

// One rank's elements of an epoch that runs in lanes. `on_report` asks for a heartbeat at once.
std::unique_ptr<TaskSet> MakeLaneTasks(const ReaderContext& context,
                                       std::function<void()> on_report);

inline absl::StatusOr<TakenRecords> TakenAtStart(const UnitPlan& plan,
                                                 const ReaderContext& context) {
  if (!context.start.has_resumption()) return TakenRecords(plan);
  std::optional<TakenRecords> taken =
      TakenRecords::Decode(plan, context.start.resumption().taken());
  if (!taken.has_value()) return DamagedStateError();
  return *std::move(taken);
}

inline absl::Status InexactStateError(std::string_view reason) {
  return absl::FailedPreconditionError(absl::StrCat("No exact state can be saved, since ", reason));
}

inline std::string GrpcAddressOf(const wire::TaskInfo& task) {
  std::string address = task.worker_address();
  for (const wire::DataTransferServerInfo& server : task.transfer_servers()) {
    if (server.protocol() == "grpc") address = server.address();
  }
  return address;
}

// Whether the epoch could lose records without its dispatcher saying so, so that the reader must
// watch for that itself. That is the case under TensorFlow's dispatcher, which does not number its
// `news`. A cross-trainer cache is exempt, since it promises no trainer any particular element.
inline bool IsUnguarded(const wire::ClientHeartbeatResponse& news, const ReadOptions& options) {
  return news.edition() == 0 && options.sharding == ShardingPolicy::kDynamic &&
         options.trainer_id.empty();
}

inline TaskRoute RouteTo(const wire::TaskInfo& task, const wire::ClientHeartbeatResponse& news,
                         const ReaderContext& context) {
  const std::string address = GrpcAddressOf(task);
  return {task.task_id(), address, context.runtime.WorkerChannel(address),
          IsUnguarded(news, context.options)};
}

}  // namespace feedline
