#include "services/worker/server/unit_run.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "engine/custom_units.h"
#include "reactor/loop/sleep.h"
#include "reactor/macros.h"
#include "services/snapshot/format/layout.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

// Bucketing and sampling give a run for almost every record, and most of those touch.
void JoinRuns(Label& label) {
  std::ranges::sort(label, {}, [](const RecordRun& run) { return std::pair(run.unit, run.first); });
  Label joined;
  Append(joined, label);
  label = std::move(joined);
}

absl::StatusOr<wire::TaskReportResponse> AsTaskResponse(const UnitRun::Response& response) {
  FL_RETURN_IF_ERROR(response.status());
  wire::TaskReportResponse answer;
  *answer.mutable_units() = response->units();
  return answer;
}

}  // namespace

struct UnitRun::News {
  std::atomic<bool> took_units = false;
  Mutex mutex;
  // Why the task cannot go on. Its pipeline then ends early.
  absl::Status loss ABSL_GUARDED_BY(mutex);
};

UnitRun::UnitRun(Options options)
    : options_(std::move(options)),
      news_(std::make_shared<News>()),
      on_cancel_(options_.cancel, [this] { over_.request_stop(); }) {
  identity_.set_base_path(options_.task.base_path());
  identity_.set_stream_index(options_.task.stream_index());
  identity_.set_owner(options_.task.owner());
}

// No last report is sent, since a commit that failed may count. The stream's next task finds out.
UnitRun::~UnitRun() {
  over_.request_stop();
  EndPipeline();
}

UnitRun::Response UnitRun::Ask(const wire::SnapshotLedgerRequest& request) {
  const auto answer = std::make_shared<std::promise<Response>>();
  std::future<Response> response = answer->get_future();
  options_.send(request, over_.get_token(),
                [answer](Response given) { answer->set_value(std::move(given)); });
  return response.get();
}

absl::Status UnitRun::Announce() {
  wire::SnapshotLedgerRequest request = identity_;
  request.mutable_announce();
  FL_ASSIGN_OR_RETURN(const wire::SnapshotLedgerResponse response, Ask(request));
  identity_.set_task_id(response.task_id());
  terms_ = response.terms();
  return absl::OkStatus();
}

absl::StatusOr<bool> UnitRun::Start(PipelineSpec spec, std::optional<Checkpoint> checkpoint) {
  wire::SnapshotLedgerRequest request = identity_;
  wire::SnapshotLedgerRequest::Start& start = *request.mutable_start();
  start.set_worker_uid(options_.worker_uid);
  if (checkpoint.has_value() &&
      (checkpoint->size() != 1 || !start.mutable_claim()->ParseFromString(checkpoint->front()))) {
    return snapshot::Damaged(
        absl::StrCat("Can't parse the checkpoint in ",
                     snapshot::Layout{request.base_path()}.Checkpoints(request.stream_index())));
  }
  FL_ASSIGN_OR_RETURN(const wire::SnapshotLedgerResponse response, Ask(request));
  if (!response.has_work()) return false;
  const std::shared_ptr<UnitEngine> engine = UnitEngineFor(options_.engine, spec.graph);
  if (engine == nullptr) {
    return absl::FailedPreconditionError(
        "The snapshot is divided into units, which this worker's engine cannot run. Set the same "
        "Environment::engine on all the servers.");
  }
  FL_ASSIGN_OR_RETURN(UnitPlan plan, FromWire(terms_.plan()));
  reporter_ = MakeReporter();
  UnitTask task{.plan = std::move(plan),
                .epoch = terms_.epoch(),
                .entropy = terms_.entropy(),
                .salt = static_cast<uint64_t>(identity_.task_id()),
                .supply = reporter_};
  FL_ASSIGN_OR_RETURN(pipeline_, engine->BuildUnits(std::move(spec), std::move(task)));
  interrupt_pipeline_.emplace(options_.cancel, [this] {
    reporter_->Stop();
    pipeline_->Cancel();
  });
  return true;
}

std::shared_ptr<UnitReporter> UnitRun::MakeReporter() const {
  auto send = [send = options_.send, loop = options_.loop.get(), identity = identity_, news = news_,
               over = over_.get_token()](wire::TaskReport report,
                                         UnitReporter::OnResponse on_response) {
    wire::SnapshotLedgerRequest request = identity;
    const bool is_last = report.event() != wire::TaskReport::PROGRESS;
    (is_last ? request.mutable_last_report() : request.mutable_report())
        ->Swap(report.mutable_units());
    send(request, over,
         [loop, news, on_response = std::move(on_response)](const Response& response) {
           if (response.ok() && response->units().has_unit()) news->took_units = true;
           loop->Post(std::bind_front(on_response, AsTaskResponse(response)));
         });
  };
  return std::make_shared<UnitReporter>(UnitReporter::Options{
      .loop = options_.loop,
      // A snapshot's time is no part of the worker's load, so nobody reads this.
      .meter = std::make_shared<TaskMeter>(identity_.task_id(), options_.loop->clock(),
                                           std::make_shared<WorkTotals>()),
      .send = std::move(send),
      .on_lost =
          [news = news_](const absl::Status& reason) {
            MutexLock lock(news->mutex);
            news->loss = reason;
          },
      .inputs = terms_.plan().inputs_size(),
      .allow_differing_replay = terms_.allow_differing_replay()});
}

absl::StatusOr<std::optional<Element>> UnitRun::Next() {
  absl::StatusOr<std::optional<Element>> next = pipeline_->Next();
  if (next.ok() && next->has_value()) {
    const Label label = pipeline_->TakeLabel();
    reporter_->OnMade(label);
    Append(uncommitted_, label);
  }
  return next;
}

absl::StatusOr<Checkpoint> UnitRun::Save() {
  while (!unreported_.empty() && unreported_.front().report <= reporter_->last_stored_report())
    unreported_.pop_front();
  JoinRuns(uncommitted_);
  wire::RecordClaim claim;
  claim.set_task_id(identity_.task_id());
  for (const Commit& commit : unreported_) PackRuns(commit.records, *claim.mutable_runs());
  PackRuns(uncommitted_, *claim.mutable_runs());
  return Checkpoint{claim.SerializeAsString()};
}

absl::Status UnitRun::BeforeCommit() {
  MutexLock lock(news_->mutex);
  return news_->loss;
}

void UnitRun::AfterCommit() {
  const int64_t report = reporter_->Confirm(uncommitted_);
  unreported_.push_back({std::exchange(uncommitted_, {}), report});
}

// A task that took units may have given records back that no other task is left to take, so its
// stream asks for another task. If a task took no units, any records that it was refused will be
// taken by such a stream.
absl::StatusOr<bool> UnitRun::Finish() {
  EndPipeline();
  reporter_->End(wire::TaskReport::FLUSHED, [over = over_]() mutable { over.request_stop(); });
  while (!over_.stop_requested()) SleepUnlessStopped(absl::Hours(1), over_.get_token());
  if (options_.cancel.stop_requested()) return absl::CancelledError();
  return !news_->took_units;
}

// The pipeline's destructor waits for its threads, which may be waiting for units.
void UnitRun::EndPipeline() {
  interrupt_pipeline_.reset();
  if (pipeline_ == nullptr) return;
  reporter_->Stop();
  pipeline_->Cancel();
  pipeline_.reset();
}

}  // namespace feedline
