#include "services/dispatcher/policy/unit_sharding.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "reactor/macros.h"
#include "services/common/text.h"

namespace feedline {
namespace {

// Each report costs the dispatcher about as much as a heartbeat, so a large epoch reports less
// often.
int64_t ReportIntervalMs(int64_t tasks) { return std::clamp<int64_t>(tasks / 2, 50, 5000); }

}  // namespace

absl::Status UnitSharding::failure() const {
  if (ledger_ == nullptr) return absl::OkStatus();
  const bool only_stock = epoch_.tasks.empty() && epoch_.pending_tasks.empty() &&
                          ledger_->counts().dealt() == 0 && workers_.HasStock();
  if (!only_stock) return ledger_->failure();
  return absl::FailedPreconditionError(absl::StrCat(
      "All workers are TensorFlow's, which would not give this pipeline's local result under "
      "dynamic sharding: ",
      epoch_.job->dataset->traits.split_hazard, ". Start a Feedline worker."));
}

TaskFate UnitSharding::OnTaskInterrupted(const TaskView& task, Interruption cause, absl::Time now) {
  using enum Interruption;
  if (cause == kReplaced) return TaskFate::kKeep;
  if (ledger_ == nullptr || !task.unfinished()) return TaskFate::kErase;
  if (cause == kFlushed && task.running()) return TaskFate::kFinish;
  // A coordinated task stays in the rounds until it is voted out, and its worker may yet return.
  if (cause != kPresumedDead || !epoch_.job->coordinated()) {
    if (ledger_->has_dealt_to(task.id))
      context_.Warn(Explain(task, cause), ", so its undelivered part of ", epoch_.Name(),
                    " is redone");
    Revoke(task, /*crashed=*/cause == kPresumedDead || cause == kRestarted, now);
  }
  return TaskFate::kWithdraw;
}

void UnitSharding::OnTaskErased(const TaskView& task, absl::Time now) {
  if (ledger_ != nullptr) Revoke(task, /*crashed=*/false, now);
}

void UnitSharding::Revoke(const TaskView& task, bool crashed, absl::Time now) {
  if (claims_.waits().contains(task.id)) return;
  if (ledger_->Revoke(task.id, crashed)) {
    claims_.Await(task.id, now);
    if (claims_.waits().at(task.id).clients.empty()) Release(task.id);
  } else {
    ledger_->Release(task.id);
  }
  Account();
}

void UnitSharding::Release(int64_t task_id) {
  claims_.EndWait(task_id);
  ledger_->Release(task_id);
}

// Clients never go back to a task that has ended, so the survivors need fresh ones.
NextStep UnitSharding::OnIdle() {
  if (!ledger_->failure().ok()) return NextStep::kWait;
  if (ledger_->complete()) return NextStep::kFinish;
  if (!ledger_->has_work()) return NextStep::kWait;
  epoch_.record.set_some_task_ended(false);
  epoch_.Save(context_.changes);
  first_task_ended_ = absl::InfiniteFuture();
  if (std::ranges::none_of(workers_.all(),
                           [this](auto& one) { return WantsExtraTaskOn(one.second); }))
    context_.Warn("Units of ", epoch_.Name(), " are left, so it waits for a worker");
  return NextStep::kGiveEachWorkerAFreshTask;
}

bool UnitSharding::WantsExtraTaskOn(const Worker& worker) {
  return worker.takes_tasks() && RunsOn(worker) && epoch_.idle() && ledger_->has_work() &&
         ledger_->failure().ok();
}

// A task that has taken no unit holds nothing, so the epoch is whole without it.
std::optional<TaskFate> UnitSharding::OnTaskUnread(const TaskView& task, absl::Time now) {
  if (!epoch_.record.some_task_ended() || ledger_->has_dealt_to(task.id)) return std::nullopt;
  first_task_ended_ = std::min(first_task_ended_, now);
  if (now - first_task_ended_ < absl::Seconds(1)) return TaskFate::kKeep;
  context_.Warn(
      "No trainer has read from worker ", task.worker->address(), " in ", epoch_.Name(),
      ", which goes on without it. Nothing is lost. Check that trainers can dial that address");
  return TaskFate::kWithdraw;
}

// All that the task made has been delivered and reported, so no claim can add anything.
void UnitSharding::OnTaskFinished(const TaskView& task, bool /*reported*/, absl::Time now) {
  first_task_ended_ = std::min(first_task_ended_, now);
  ledger_->Release(task.id);
  Account();
}

void UnitSharding::OnClosed() {
  if (ledger_ == nullptr) return;
  if (const int64_t repeats = ledger_->counts().possible_repeats(); repeats > 0) {
    context_.Warn("TensorFlow's own readers of ", epoch_.Name(), " may have got up to ", repeats,
                  " elements twice. Feedline's readers never do");
  }
  std::exchange(ledger_, nullptr)->EraseAll(std::bind_front(&UnitSharding::Store, this));
  while (!claims_.waits().empty()) claims_.EndWait(claims_.waits().begin()->first);
}

std::optional<int64_t> UnitSharding::OnClientHeartbeat(const wire::ClientHeartbeatRequest& request,
                                                       absl::Time /*now*/) {
  if (request.keeps_labels() && !epoch_.tasks.empty() && ledger_ != nullptr)
    claims_.AddReader(request.iteration_client_id());
  return std::nullopt;
}

void UnitSharding::DescribeTask(const TaskView& /*task*/, wire::TaskDef& definition) const {
  *definition.mutable_units() = epoch_.record.units();
}

void UnitSharding::DescribeJob(Survey::Job& job) const {
  constexpr size_t kBottleneckBytes = 1000;
  *job.status.mutable_units() = ledger_->counts();
  job.status.set_bottleneck(Printable(epoch_.record.units().plan().bottleneck(), kBottleneckBytes));
  if (const std::optional<double> dealt = ledger_->progress()) job.status.set_progress(*dealt);
}

absl::StatusOr<wire::UnitReply> UnitSharding::OnReport(const TaskView& task,
                                                       const wire::UnitReport& report,
                                                       absl::Time now) {
  const auto sharers = static_cast<int64_t>(epoch_.unfinished_tasks - epoch_.suspended_tasks);
  const bool was_all_dealt = ledger_->all_dealt();
  FL_ASSIGN_OR_RETURN(wire::UnitReply reply, ledger_->Report(task.id, report, sharers));
  Account();
  reply.set_report_interval_ms(ReportIntervalMs(sharers));
  if (!was_all_dealt && ledger_->all_dealt()) epoch_.end_watch.ExpectFromProgress(now);
  return reply;
}

absl::Status UnitSharding::OnClaim(int64_t client_id, const wire::RecordClaim& claim) {
  if (ledger_ == nullptr) return absl::OkStatus();
  FL_RETURN_IF_ERROR(ledger_->Claim(claim));
  claims_.OnClaim(client_id, claim.task_id());
  Account();
  return absl::OkStatus();
}

bool UnitSharding::Review(absl::Time now) {
  if (ledger_ == nullptr) return false;
  std::vector<int64_t> due;
  for (const auto& [task_id, wait] : claims_.waits()) {
    // A silent reader's doubtful records go to others only when those have nothing else.
    const bool others_wait = epoch_.idle() && epoch_.readers > wait.clients.size();
    if (wait.clients.empty() || (others_wait && now - wait.since >= kClaimPatience))
      due.push_back(task_id);
  }
  for (const int64_t task_id : due) Release(task_id);
  if (!due.empty()) Account();
  const absl::Status failure = ledger_->failure();
  if (failure.ok() || std::exchange(failure_announced_, true)) return !due.empty();
  context_.Warn("Ending ", epoch_.Name(), " with an error: ", failure.message());
  return true;
}

void UnitSharding::Store(const std::string& key, const UnitLedger::Fill* fill) {
  const std::string kind = absl::StrCat("units/", epoch_.id());
  if (fill == nullptr) {
    context_.changes.Erase(kind, key);
    return;
  }
  context_.changes.Put(kind, key, [&](stored::Record& record) {
    record.mutable_units()->set_epoch_id(epoch_.id());
    (*fill)(*record.mutable_units());
  });
}

void UnitSharding::Account() {
  ledger_->TakeChanges(std::bind_front(&UnitSharding::Store, this));
  const wire::UnitCounts& now = ledger_->counts();
  if (now.doubtful() > accounted_.doubtful()) {
    context_.Warn(
        "A unit of ", epoch_.Name(),
        " differed when it was read again, so some of its records may be lost or repeated");
  }
  wire::UnitCounts& total = context_.units;
  total.set_dealt(total.dealt() + now.dealt() - accounted_.dealt());
  total.set_redone(total.redone() + now.redone() - accounted_.redone());
  total.set_doubtful(total.doubtful() + now.doubtful() - accounted_.doubtful());
  total.set_possible_repeats(total.possible_repeats() + now.possible_repeats() -
                             accounted_.possible_repeats());
  accounted_ = now;
}

bool UnitSharding::Restore(const stored::UnitRecord& record) {
  if (record.has_claimant()) claims_.Restore(record.claimant());
  return record.has_claimant() || (ledger_ != nullptr && ledger_->Restore(record));
}

// Who had answered is not stored. Readers answer again when they are asked again.
bool UnitSharding::OnRestored(absl::Time now) {
  if (ledger_ == nullptr) return true;
  if (epoch_.record.units().plan().inputs().empty() || !ledger_->OnRestored()) return false;
  for (const int64_t task_id : ledger_->revoked_tasks()) claims_.Await(task_id, now);
  accounted_ = ledger_->counts();
  return true;
}

}  // namespace feedline
