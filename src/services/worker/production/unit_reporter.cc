#include "services/worker/production/unit_reporter.h"

#include <algorithm>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "services/common/limits.h"
#include "units/wire_format.h"

namespace feedline {

wire::TaskReport UnitReporter::EmptyReport() {
  wire::TaskReport report;
  report.set_event(wire::TaskReport::PROGRESS);
  return report;
}

UnitAnswer UnitReporter::Ask(const UnitWish& wish) {
  const TaskMeter::Wait waiting = options_.meter->WaitForSplits();
  Wish(wish);
  MutexLock lock(mutex_);
  while (!answer_.has_value() && !stopping()) changed_.wait(lock);
  return std::exchange(answer_, std::nullopt).value_or(UnitAnswer());
}

void UnitReporter::Wish(const UnitWish& wish) {
  MutexLock lock(mutex_);
  if (stopping()) return;
  wire::UnitReport::Wish& message = *next_.mutable_units()->mutable_wish();
  message.set_input(wish.input);
  message.set_positions(wish.positions);
  message.set_least_positions(wish.least_positions);
  message.set_holds_remainder(wish.holds_remainder);
  Want(Urgency::kNow);
}

std::optional<UnitAnswer> UnitReporter::TakeAnswer() {
  MutexLock lock(mutex_);
  return std::exchange(answer_, std::nullopt);
}

void UnitReporter::Finish(const UnitSummary& summary) {
  MutexLock lock(mutex_);
  unfinished_units_.erase(summary.unit);
  *next_.mutable_units()->add_finished() = ToWire(summary);
  if (options_.gathers_news) *news().add_finished() = ToWire(summary);
  Want(Urgency::kWhenDue);
}

void UnitReporter::GiveBack(const Label& records, const absl::Status& cause) {
  if (records.empty()) return;
  if (!cause.ok()) NoteRetry(cause);
  MutexLock lock(mutex_);
  if (given_back_.empty() || given_back_.back().cause.code() != cause.code())
    given_back_.push_back({.cause = cause});
  Append(given_back_.back().records, records);
  Want(Urgency::kWhenDue);
}

void UnitReporter::NoteRetry(const absl::Status& cause) {
  ABSL_LOG_EVERY_N_SEC(WARNING, 1) << "A pipeline failed, and will try again: " << cause;
  options_.meter->OnError(cause);
}

void UnitReporter::Drop(const Label& records) {
  if (records.empty()) return;
  MutexLock lock(mutex_);
  Append(dropped_, records);
  Want(Urgency::kWhenDue);
}

bool UnitReporter::ReportMismatch(int64_t unit) {
  MutexLock lock(mutex_);
  next_.mutable_units()->add_mismatched_units(unit);
  Want(Urgency::kNow);
  return options_.allow_differing_replay;
}

void UnitReporter::Fail(const absl::Status& error) {
  MutexLock lock(mutex_);
  *next_.mutable_units()->mutable_failure() = ToWire(error);
  Want(Urgency::kNow);
}

void UnitReporter::Rest(absl::Duration time) {
  if (time <= absl::ZeroDuration()) return;
  MutexLock lock(mutex_);
  changed_.wait_for(lock, absl::ToChronoNanoseconds(time), [this] { return stopping(); });
}

void UnitReporter::Announce(const UnitPlan& plan) {
  inputs_ = std::ssize(plan.inputs);
  MutexLock lock(mutex_);
  *next_.mutable_units()->mutable_plan() = ToWire(plan);
}

wire::UnitNews& UnitReporter::news() {
  if (news_ == nullptr) news_ = std::make_shared<wire::UnitNews>();
  return *news_;
}

std::shared_ptr<const wire::UnitNews> UnitReporter::OnMade(const Label& records) {
  if (records.empty()) return nullptr;
  MutexLock lock(mutex_);
  auto& reached = *next_.mutable_units()->mutable_reached();
  for (const RecordRun& run : records) {
    const auto found = std::find_if(reached.rbegin(), reached.rend(),
                                    [&run](const auto& one) { return one.unit() == run.unit; });
    wire::UnitReport::Reach& reach = found == reached.rend() ? *reached.Add() : *found;
    reach.set_unit(run.unit);
    reach.set_offset(std::max(reach.offset(), run.end()));
  }
  Want(Urgency::kWhenDue);
  return std::move(news_);
}

int64_t UnitReporter::Confirm(const Label& records) {
  MutexLock lock(mutex_);
  Append(delivered_, records);
  const int64_t report = reports_sent_ + 1;
  Want(Urgency::kWhenDue);
  return report;
}

bool UnitReporter::TakeAllowance(Callback& on_granted) {
  MutexLock lock(mutex_);
  // A task that has ended or been cancelled has no elements left to repeat.
  if (shares_ < allowance_ || closed_) {
    ++shares_;
    return true;
  }
  if (waiting_for_shares_.size() < limits::kParkedCalls)
    waiting_for_shares_.push_back(std::move(on_granted));
  Want(Urgency::kNow);
  return false;
}

void UnitReporter::DropWaiting() {
  MutexLock lock(mutex_);
  const std::vector<Callback> dropped = std::exchange(waiting_for_shares_, {});
  lock.unlock();
}

void UnitReporter::ReturnAllowance() {
  MutexLock lock(mutex_);
  --shares_;
}

void UnitReporter::ConfirmAllowance(const Label& records) {
  MutexLock lock(mutex_);
  Append(delivered_, records);
  ++newly_confirmed_shares_;
  Want(Urgency::kWhenDue);
}

void UnitReporter::ReturnAllowanceForResending() {
  MutexLock lock(mutex_);
  // The share stands for the possible repeat until the dispatcher has counted that.
  ++newly_confirmed_shares_;
  next_.mutable_units()->set_resent(next_.units().resent() + 1);
  Want(Urgency::kWhenDue);
}

void UnitReporter::Resign() {
  MutexLock lock(mutex_);
  if (std::exchange(resigned_, true)) return;
  next_.mutable_units()->set_resigns(true);
  Want(Urgency::kNow);
}

void UnitReporter::Stop() {
  MutexLock lock(mutex_);
  stopping_ = true;
  changed_.notify_all();
}

void UnitReporter::End(wire::TaskReport::Event event, Callback on_done) {
  Stop();
  MutexLock lock(mutex_);
  if (closed_) {
    lock.unlock();
    std::move(on_done)();
    return;
  }
  on_done_ = std::move(on_done);
  next_.set_event(event);
  next_.mutable_units()->clear_wish();
  Want(Urgency::kNow);
}

void UnitReporter::Want(Urgency urgency) {
  urgency_ = std::max(urgency_, urgency);
  if (closed_ || under_way_.has_value() || urgency_ == Urgency::kNothingToSay) return;
  if (urgency_ == Urgency::kNow) {
    Send();
  } else if (!std::exchange(timer_running_, true)) {
    const absl::Duration pause = std::max(last_sent_ + interval_ - Now(), absl::ZeroDuration());
    options_.loop->PostAfter(pause, [weak = weak_from_this()] {
      const auto self = weak.lock();
      if (self == nullptr) return;
      MutexLock lock(self->mutex_);
      self->timer_running_ = false;
      if (self->urgency_ != Urgency::kNothingToSay) self->Want(Urgency::kNow);
    });
  }
}

void UnitReporter::Send() {
  wire::TaskReport report = std::exchange(next_, EmptyReport());
  wire::UnitReport& units = *report.mutable_units();
  units.set_sequence(++reports_sent_);
  PackRuns(delivered_, *units.mutable_delivered());
  PackRuns(dropped_, *units.mutable_dropped());
  delivered_.clear();
  PackGivenBack(units);
  units.set_unreported_allowance(ChooseAllowance());
  allowance_ = std::min(allowance_, units.unreported_allowance() + newly_confirmed_shares_);
  under_way_ = {.has_wish = units.has_wish(),
                .is_last = report.event() != wire::TaskReport::PROGRESS,
                .allowance = units.unreported_allowance(),
                .confirmed_shares = std::exchange(newly_confirmed_shares_, 0),
                .dropped = std::exchange(dropped_, {})};
  urgency_ = Urgency::kNothingToSay;
  last_sent_ = Now();
  options_.send(std::move(report),
                [self = shared_from_this()](const auto& response) { self->OnAnswered(response); });
}

// The ledger needs a unit's summary to make a new unit of some of its records.
void UnitReporter::PackGivenBack(wire::UnitReport& report) {
  for (GivenBack& given_back : given_back_) {
    Label now;
    Label later;
    for (const RecordRun& run : given_back.records)
      (unfinished_units_.contains(run.unit) ? later : now).push_back(run);
    given_back.records = std::move(later);
    if (now.empty()) continue;
    wire::UnitReport::GivenBack& message = *report.add_given_back();
    PackRuns(now, *message.mutable_runs());
    if (!given_back.cause.ok()) *message.mutable_cause() = ToWire(given_back.cause);
  }
  std::erase_if(given_back_, [](const GivenBack& one) { return one.records.empty(); });
}

// Enough for the calls that are open, and for twice what a report usually confirms.
int64_t UnitReporter::ChooseAllowance() {
  const int64_t waiting = std::ssize(waiting_for_shares_);
  usual_confirmed_shares_ =
      std::max(newly_confirmed_shares_ * (waiting > 0 ? 2 : 1), usual_confirmed_shares_ * 3 / 4);
  const int64_t open = shares_ - newly_confirmed_shares_ + waiting;
  return open + (open > 0 ? std::max<int64_t>(2 * usual_confirmed_shares_, 1) : 0);
}

absl::Status UnitReporter::Judge(const absl::StatusOr<wire::TaskReportResponse>& response) const {
  if (!response.ok()) return response.status();
  if (response->revoked()) {
    return absl::UnavailableError(
        "The dispatcher has taken the task away, or has restarted without its state.");
  }
  const wire::Unit& unit = response->units().unit();
  if (unit.input() >= 0 && unit.input() < std::max<int64_t>(inputs_, 1) && unit.begin() >= 0 &&
      unit.end() >= unit.begin() && wire::UnitReply::Kind_IsValid(response->units().kind()))
    return absl::OkStatus();
  return absl::InternalError(absl::StrCat("The dispatcher dealt unit ", unit.id(),
                                          ", which fits no input. Run the same release on both."));
}

void UnitReporter::OnAnswered(const absl::StatusOr<wire::TaskReportResponse>& response) {
  const absl::Status outcome = Judge(response);
  MutexLock lock(mutex_);
  const UnderWay answered = under_way_.value_or(UnderWay());
  lock.unlock();
  // First, so that the pipeline's end does not pass for the task's. A last report that comes twice
  // finds the task gone.
  if (!outcome.ok() && !answered.is_last) options_.on_lost(outcome);

  lock.lock();
  under_way_.reset();
  closed_ = !outcome.ok() || answered.is_last;
  if (closed_) {
    stopping_ = true;
  } else {
    const wire::UnitReply& reply = response->units();
    last_stored_report_ = reports_sent_;
    interval_ = absl::Milliseconds(reply.report_interval_ms());
    shares_ -= answered.confirmed_shares;
    allowance_ = answered.allowance;
    if (answered.has_wish) answer_ = FromWire(reply);
    if (reply.has_unit()) unfinished_units_.insert(reply.unit().id());
    if (options_.gathers_news && reply.has_unit())
      (*news().add_begun() = reply.unit()).clear_skip();
    // Any sooner, another task might yet deliver these records.
    if (options_.gathers_news && !answered.dropped.empty())
      PackRuns(answered.dropped, *news().mutable_dropped());
  }
  std::vector<Callback> due = GrantAllowance();
  if (closed_ && on_done_ != nullptr) due.push_back(std::exchange(on_done_, nullptr));
  Want(waiting_for_shares_.empty() ? Urgency::kNothingToSay : Urgency::kNow);
  changed_.notify_all();
  lock.unlock();
  for (Callback& callback : due) std::move(callback)();
}

std::vector<Callback> UnitReporter::GrantAllowance() {
  const int64_t waiting = std::ssize(waiting_for_shares_);
  const int64_t count = closed_ ? waiting : std::clamp<int64_t>(allowance_ - shares_, 0, waiting);
  const auto end = waiting_for_shares_.begin() + count;
  std::vector<Callback> granted(std::make_move_iterator(waiting_for_shares_.begin()),
                                std::make_move_iterator(end));
  waiting_for_shares_.erase(waiting_for_shares_.begin(), end);
  shares_ += count;
  return granted;
}

}  // namespace feedline
