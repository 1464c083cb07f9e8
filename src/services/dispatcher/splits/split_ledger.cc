#include "services/dispatcher/splits/split_ledger.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "services/common/limits.h"

namespace feedline {
namespace {

// Far above any real count, and low enough that sums cannot overflow.
bool IsCount(int64_t value) { return value >= 0 && value < (int64_t{1} << 46U); }

// Leases shrink towards the end of a pass, so that the tasks run out together.
int64_t FairCount(const SplitLedger::Request& request, int64_t remaining) {
  return std::clamp<int64_t>(remaining / (4 * request.sharers), 1, request.count);
}

wire::LeaseSplitsResponse Grant(const stored::Lease& lease) {
  wire::LeaseSplitsResponse response;
  response.set_lease_id(lease.id());
  *response.mutable_splits() = lease.splits();
  return response;
}

}  // namespace

wire::LeaseSplitsResponse RevokedLease() {
  wire::LeaseSplitsResponse response;
  response.set_revoked(true);
  return response;
}

absl::Status PresumedDeadError() {
  return absl::UnavailableError("The worker is presumed dead until its next heartbeat.");
}

void SplitLedger::Ask(Request request, absl::Time now) {
  Source& source = SourceAt(request.source);
  if (source.waiting.size() >= limits::kParkedCalls) {
    context_.AnswerSplits(request.handle, limits::Busy(limits::kParkedCalls,
                                                       "calls waiting for one source's splits"));
    return;
  }
  source.waiting.push_back(std::move(request));
  AnswerWaiting(source, now);
}

void SplitLedger::OnFetched(int64_t index, SplitDealer::Fetched part, absl::Time now) {
  Source& source = sources_.at(index);
  source.dealer.OnFetched(std::move(part));
  AnswerWaiting(source, now);
}

void SplitLedger::TakeBack(int64_t index, Split split, absl::Time now) {
  Source& source = sources_.at(index);
  --source.dealt_to_stock;
  Save(source);
  stored::Lease lease;
  lease.add_splits(std::move(split));
  Return(source, std::move(lease));
  AnswerWaiting(source, now);
}

void SplitLedger::NoteServed(int64_t task_id, int64_t elements) {
  // Stored with the task's next change. An older count only makes the loss look larger.
  stored::TaskLeases& record = LeasesOf(task_id).record;
  record.set_elements_served(std::max(record.elements_served(), elements));
}

void SplitLedger::MarkMayHaveServed(int64_t task_id) {
  TaskLeases& task = LeasesOf(task_id);
  if (task.record.may_have_served()) return;
  task.record.set_may_have_served(true);
  Save(task);
  for (auto& [index, leases] : task.leases) KeepLast(leases, 1);
}

bool SplitLedger::MayHaveServed(int64_t task_id) const {
  const auto found = tasks_.find(task_id);
  return found != tasks_.end() && found->second.record.may_have_served();
}

void SplitLedger::StopLeasing(const wire::TaskReport& report, absl::Time now) {
  TaskLeases& task = LeasesOf(report.task_id());
  if (task.record.closed()) return;
  task.record.set_closed(true);
  for (auto& [index, leases] : task.leases) {
    if (index >= report.leases_size()) continue;
    const wire::TaskReport::LeaseUse& use = report.leases(static_cast<int>(index));
    stored::Lease& last = leases.rbegin()->second;
    // A lease after the last that the task knows of never arrived.
    int64_t used = last.splits_size();
    if (use.lease_id() == last.id()) used = std::min(used, use.used());
    if (use.lease_id() == last.previous_id()) used = 0;

    stored::Lease unused;
    unused.mutable_splits()->Add(last.splits().begin() + used, last.splits().end());
    last.mutable_splits()->erase(last.splits().begin() + used, last.splits().end());
    Save(last);
    task.record.set_taken(task.record.taken() - unused.splits_size());
    Return(SourceAt(index), std::move(unused));
    AnswerWaiting(SourceAt(index), now);
  }
  Save(task);
}

int64_t SplitLedger::CountAtRisk(int64_t task_id, std::optional<int64_t> unanswered_reads) {
  for (auto& [index, source] : sources_) RefuseWaiting(source, PresumedDeadError(), task_id);
  if (!MayHaveServed(task_id)) return 0;
  TaskLeases& task = tasks_.at(task_id);
  stored::TaskLeases& record = task.record;
  const int64_t delivered = unanswered_reads.has_value()
                                ? std::max<int64_t>(record.elements_served() - *unanswered_reads, 0)
                                : 0;
  const int64_t more = std::max<int64_t>(
      record.taken() - std::min(delivered, record.taken()) - record.counted_at_risk(), 0);
  record.set_counted_at_risk(record.counted_at_risk() + more);
  Save(task);
  return more;
}

void SplitLedger::Release(int64_t task_id, bool reclaim, absl::Time now) {
  for (auto& [index, source] : sources_) RefuseWaiting(source, RevokedLease(), task_id);
  const auto released = tasks_.extract(task_id);
  if (released.empty()) return;
  context_.changes.Erase("holding", task_id);
  for (auto& [index, leases] : released.mapped().leases) {
    if (reclaim && !released.mapped().record.may_have_served()) {
      for (const auto& [id, lease] : leases) Return(SourceAt(index), lease);
      AnswerWaiting(SourceAt(index), now);
    }
    KeepLast(leases, 0);
  }
}

void SplitLedger::Close() {
  for (auto& [index, source] : sources_) {
    RefuseWaiting(source, absl::CancelledError("The iteration has ended."), std::nullopt);
    KeepLast(source.returned, 0);
    context_.changes.Erase("source", KeyOf(source));
  }
  for (auto& [task_id, task] : tasks_) {
    for (auto& [index, leases] : task.leases) KeepLast(leases, 0);
    context_.changes.Erase("holding", task_id);
  }
}

int64_t SplitLedger::returned() const {
  int64_t count = 0;
  for (const auto& [index, source] : sources_) {
    for (const auto& [id, lease] : source.returned) count += lease.splits_size();
    count -= source.redealt;
  }
  return count;
}

int64_t SplitLedger::dealt_to_stock() const {
  int64_t count = 0;
  for (const auto& [index, source] : sources_) count += source.dealt_to_stock;
  return count;
}

std::optional<double> SplitLedger::progress() const {
  if (sources_.empty()) return std::nullopt;
  const SplitDealer& dealer = sources_.begin()->second.dealer;
  const int64_t size = dealer.size().value_or(0);
  if (size <= 0) return std::nullopt;
  return 1 - static_cast<double>(dealer.remaining().value_or(size)) / static_cast<double>(size);
}

bool SplitLedger::some_pass_ended() const {
  return std::ranges::any_of(sources_,
                             [](const auto& entry) { return entry.second.dealer.pass() > 0; });
}

bool SplitLedger::first_passes_dealt() const {
  return std::ssize(sources_) == num_sources_ &&
         std::ranges::all_of(sources_, [](const auto& entry) {
           return entry.second.dealer.pass() > 0 || entry.second.dealer.remaining() == 0;
         });
}

std::optional<int64_t> SplitLedger::sole_source_size() const {
  if (num_sources_ != 1 || sources_.empty()) return std::nullopt;
  return sources_.begin()->second.dealer.size();
}

SplitLedger::Source& SplitLedger::SourceAt(int64_t index) {
  Source& source = sources_[index];
  source.index = index;
  return source;
}

SplitLedger::TaskLeases& SplitLedger::LeasesOf(int64_t task_id) {
  TaskLeases& task = tasks_[task_id];
  task.record.set_epoch_id(epoch_id_);
  task.record.set_task_id(task_id);
  return task;
}

void SplitLedger::AnswerWaiting(Source& source, absl::Time now) {
  for (; !source.waiting.empty(); source.waiting.pop_front()) {
    const Request& request = source.waiting.front();
    std::optional<Answer> answer = Answer(absl::CancelledError());
    if (!request.handle.cancel.stop_requested()) {
      answer =
          request.task_id == 0 ? TryDeal(source, request, now) : TryLease(source, request, now);
    }
    if (!answer.has_value()) break;
    context_.AnswerSplits(request.handle, *std::move(answer));
  }
  if (std::optional<FetchOrder> order = source.dealer.TakeFetch()) {
    context_.effects.fetches.push_back({epoch_id_, source.index, *std::move(order)});
  }
}

std::optional<SplitLedger::Answer> SplitLedger::TryLease(Source& source, const Request& request,
                                                         absl::Time now) {
  TaskLeases& task = LeasesOf(request.task_id);
  const auto held = task.leases.find(source.index);
  const stored::Lease* last = held == task.leases.end() ? nullptr : &held->second.rbegin()->second;
  if (task.record.closed()) return RevokedLease();
  if (last != nullptr && request.previous_lease == last->previous_id()) return Grant(*last);
  if (request.previous_lease != (last == nullptr ? 0 : last->id())) return RevokedLease();

  std::optional<Answer> dealt = TryDeal(source, request, now);
  if (!dealt.has_value() || !dealt->ok() || (*dealt)->splits().empty()) return dealt;
  const int64_t id = context_.NewId();
  Leases& leases = task.leases[source.index];
  stored::Lease& lease = leases[id];
  lease.set_id(id);
  lease.set_epoch_id(epoch_id_);
  lease.set_task_id(request.task_id);
  lease.set_source(source.index);
  lease.set_previous_id(request.previous_lease);
  *lease.mutable_splits() = (*dealt)->splits();
  Save(lease);
  task.record.set_taken(task.record.taken() + lease.splits_size());
  Save(task);
  if (task.record.may_have_served()) KeepLast(leases, 1);
  if (task.record.taken() > limits::kReclaimableSplits) MarkMayHaveServed(request.task_id);
  (*dealt)->set_lease_id(id);
  return dealt;
}

std::optional<SplitLedger::Answer> SplitLedger::TryDeal(Source& source, const Request& request,
                                                        absl::Time now) {
  // The pipeline has dropped the rest of the pass, and these with it.
  if (request.pass > source.dealer.pass()) {
    KeepLast(source.returned, 0);
    source.redealt = 0;
    Save(source);
  }
  std::vector<Split> splits = TakeReturned(source, request.count);
  if (splits.empty()) {
    const int64_t pass = source.dealer.pass();
    auto taken = source.dealer.Take(
        request.pass, FairCount(request, source.dealer.remaining().value_or(INT64_MAX)));
    if (source.dealer.pass() != pass) source.forecast.reset();
    if (!taken.has_value()) return std::nullopt;
    if (!taken->ok()) return taken->status();
    splits = **std::move(taken);
    Forecast(source, std::ssize(splits), now);
    if (request.pass < pass) return wire::LeaseSplitsResponse();
  }
  for (auto* sum : {&counts_, &context_.splits}) sum->set_dealt(sum->dealt() + std::ssize(splits));
  if (request.task_id == 0) source.dealt_to_stock += std::ssize(splits);
  Save(source);
  wire::LeaseSplitsResponse response;
  for (Split& split : splits) response.add_splits(std::move(split));
  return response;
}

std::vector<Split> SplitLedger::TakeReturned(Source& source, int64_t count) {
  std::vector<Split> splits;
  while (!source.returned.empty() && std::ssize(splits) < count) {
    const auto& [id, lease] = *source.returned.begin();
    splits.push_back(lease.splits(static_cast<int>(source.redealt++)));
    if (source.redealt < lease.splits_size()) continue;
    KeepLast(source.returned, source.returned.size() - 1);
    source.redealt = 0;
  }
  return splits;
}

void SplitLedger::Forecast(Source& source, int64_t dealt, absl::Time now) {
  if (dealt == 0) {
    forecast_ = now;
    return;
  }
  const std::optional<int64_t> remaining = source.dealer.remaining();
  if (!remaining.has_value()) return;
  if (!source.forecast.has_value()) source.forecast = EndForecast(*remaining + dealt);
  if (const auto left = source.forecast->Count(now, dealt)) forecast_ = now + *left;
}

// Under a new id, so that it goes to the back.
void SplitLedger::Return(Source& source, stored::Lease lease) {
  if (lease.splits().empty()) return;
  for (auto* sum : {&counts_, &context_.splits})
    sum->set_returned(sum->returned() + lease.splits_size());
  const int64_t id = context_.NewId();
  lease.set_id(id);
  lease.set_epoch_id(epoch_id_);
  lease.set_source(source.index);
  lease.clear_task_id();
  Save(source.returned[id] = std::move(lease));
}

void SplitLedger::KeepLast(Leases& leases, size_t count) {
  for (; leases.size() > count; leases.erase(leases.begin()))
    context_.changes.Erase("lease", leases.begin()->first);
}

void SplitLedger::RefuseWaiting(Source& source, const Answer& answer,
                                std::optional<int64_t> task_id) {
  source.waiting.remove_if([&](const Request& request) {
    if (task_id.value_or(request.task_id) != request.task_id) return false;
    context_.AnswerSplits(request.handle, answer);
    return true;
  });
}

std::string SplitLedger::KeyOf(const Source& source) const {
  return absl::StrCat(epoch_id_, "/", source.index);
}

void SplitLedger::Save(const Source& source) {
  context_.changes.Put("source", KeyOf(source), [&](stored::Record& record) {
    stored::Source& saved = *record.mutable_source();
    saved.set_epoch_id(epoch_id_);
    saved.set_index(source.index);
    saved.set_dealt_to_stock(source.dealt_to_stock);
    saved.set_redealt(source.redealt);
    source.dealer.Save(saved);
  });
}

void SplitLedger::Save(const TaskLeases& task) {
  context_.changes.Put("holding", task.record.task_id(), [&](stored::Record& record) {
    *record.mutable_task_leases() = task.record;
  });
}

void SplitLedger::Save(const stored::Lease& lease) {
  context_.changes.Put("lease", lease.id(),
                       [&](stored::Record& record) { *record.mutable_lease() = lease; });
}

bool SplitLedger::Restore(const stored::Record& record) {
  if (record.has_source()) return RestoreSource(record.source());
  if (record.has_lease()) return RestoreLease(record.lease());
  const stored::TaskLeases& saved = tasks_[record.task_leases().task_id()].record =
      record.task_leases();
  return IsCount(saved.taken()) && IsCount(saved.counted_at_risk()) && saved.elements_served() >= 0;
}

bool SplitLedger::RestoreSource(const stored::Source& saved) {
  const bool counts =
      std::ranges::all_of(std::array{saved.index(), saved.position(), saved.bookmark_position(),
                                     saved.dealt_to_stock(), saved.redealt()},
                          IsCount);
  if (!counts || saved.index() >= num_sources_ || saved.pass() < 0 ||
      saved.bookmark_position() > saved.position())
    return false;
  Source& source = SourceAt(saved.index());
  source.dealer = SplitDealer(saved);
  source.dealt_to_stock = saved.dealt_to_stock();
  source.redealt = saved.redealt();
  return true;
}

bool SplitLedger::RestoreLease(const stored::Lease& saved) {
  const auto source = sources_.find(saved.source());
  if (source == sources_.end()) return false;
  if (saved.task_id() == 0) {
    source->second.returned[saved.id()] = saved;
    return !saved.splits().empty();
  }
  const auto task = tasks_.find(saved.task_id());
  if (task == tasks_.end()) return false;
  task->second.leases[saved.source()][saved.id()] = saved;
  return true;
}

bool SplitLedger::IsConsistent() const {
  return std::ranges::all_of(sources_, [](const auto& entry) {
    const Source& source = entry.second;
    return source.redealt <
           (source.returned.empty() ? 1 : source.returned.begin()->second.splits_size());
  });
}

}  // namespace feedline
