#include "services/dispatcher/splits/epoch_splits.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "services/common/limits.h"

namespace feedline {
namespace {

wire::GetSplitResponse AnswerWith(Split split) {
  wire::GetSplitResponse response;
  response.set_split(std::move(split));
  return response;
}

std::string TakerKey(const stored::SplitTaker& taker) {
  return absl::StrCat(taker.task_id(), "/", taker.source());
}

}  // namespace

wire::GetSplitResponse SplitsRevoked() {
  wire::GetSplitResponse response;
  response.set_revoked(true);
  return response;
}

wire::GetSplitResponse EndOfSplits() {
  wire::GetSplitResponse response;
  response.set_end_of_splits(true);
  return response;
}

void EpochSplits::Ask(const wire::GetSplitRequest& request, SplitRequestHandle handle,
                      absl::Time now) {
  Source& source = sources_[request.split_provider_index()];
  source.index = request.split_provider_index();
  if (source.waiting.size() >= limits::kParkedCalls) {
    context_.AnswerSplit(
        handle, limits::Busy(limits::kParkedCalls, "calls waiting for one source's splits"));
    return;
  }
  source.waiting.push_back({request, std::move(handle)});
  AnswerWaiting(source, now);
}

void EpochSplits::OnFetched(int64_t index, SplitDealer::Fetched part, absl::Time now) {
  Source& source = sources_.at(index);
  source.dealer.OnFetched(std::move(part));
  AnswerWaiting(source, now);
}

void EpochSplits::TakeBack(int64_t index, Split split, absl::Time now) {
  Source& source = sources_.at(index);
  --source.dealt_to_stock;
  Save(source);
  stored::ReturnedSplits returned;
  returned.add_splits(std::move(split));
  Return(index, std::move(returned));
  AnswerWaiting(source, now);
}

// Under a new id, so that they go to the back.
void EpochSplits::Return(int64_t index, stored::ReturnedSplits splits) {
  if (splits.splits().empty()) return;
  for (auto* sum : {&counts_, &context_.splits})
    sum->set_returned(sum->returned() + splits.splits_size());
  const int64_t id = context_.NewId();
  splits.set_id(id);
  splits.set_epoch_id(epoch_id_);
  splits.set_source(index);
  splits.clear_leased_to();
  context_.changes.Put("lease", id,
                       [&](stored::Record& record) { *record.mutable_returned_splits() = splits; });
  sources_.at(index).returned[id] = std::move(splits);
}

int64_t EpochSplits::taken_by(int64_t task_id) const {
  int64_t count = 0;
  if (task_id == kStockTasks) {
    for (const auto& [index, source] : sources_) count += source.dealt_to_stock;
  } else if (const auto* takers = FindOrNull(takers_, task_id)) {
    for (const auto& [index, taker] : *takers) count += taker.taken();
  }
  return count;
}

void EpochSplits::Refuse(int64_t task_id, const Answer& answer) {
  for (auto& [index, source] : sources_) {
    source.waiting.remove_if([&](const Request& request) {
      if (request.asked.task_id() != task_id) return false;
      context_.AnswerSplit(request.handle, answer);
      return true;
    });
  }
}

void EpochSplits::Forget(int64_t task_id) {
  Refuse(task_id, SplitsRevoked());
  const auto forgotten = takers_.extract(task_id);
  if (forgotten.empty()) return;
  for (const auto& [index, taker] : forgotten.mapped())
    context_.changes.Erase("taker", TakerKey(taker));
}

void EpochSplits::Close() {
  for (auto& [index, source] : sources_) {
    for (const Request& request : std::exchange(source.waiting, {}))
      context_.AnswerSplit(request.handle, absl::CancelledError("The iteration has ended."));
    while (!source.returned.empty()) EraseOldestReturned(source);
    context_.changes.Erase("source", KeyOf(source));
  }
  while (!takers_.empty()) Forget(takers_.begin()->first);
}

int64_t EpochSplits::returned() const {
  int64_t count = 0;
  for (const auto& [index, source] : sources_) {
    for (const auto& [id, returned] : source.returned) count += returned.splits_size();
    count -= source.redealt;
  }
  return count;
}

std::optional<double> EpochSplits::progress() const {
  if (sources_.empty()) return std::nullopt;
  const SplitDealer& dealer = sources_.begin()->second.dealer;
  const int64_t size = dealer.size().value_or(0);
  if (size <= 0) return std::nullopt;
  return 1 - static_cast<double>(dealer.remaining().value_or(size)) / static_cast<double>(size);
}

bool EpochSplits::first_passes_dealt() const {
  return std::ssize(sources_) == num_sources_ &&
         std::ranges::all_of(sources_, [](const auto& entry) {
           return entry.second.dealer.pass() > 0 || entry.second.dealer.remaining() == 0;
         });
}

std::optional<int64_t> EpochSplits::size_of(int64_t index) const {
  const Source* source = FindOrNull(sources_, index);
  return source == nullptr ? std::nullopt : source->dealer.size();
}

void EpochSplits::AnswerWaiting(Source& source, absl::Time now) {
  for (; !source.waiting.empty(); source.waiting.pop_front()) {
    const auto& [request, handle] = source.waiting.front();
    std::optional<Answer> answer = Answer(absl::CancelledError());
    if (!handle.cancel.stop_requested()) {
      answer = request.task_id() == kStockTasks ? Deal(source, request, now)
                                                : AnswerTask(source, request, now);
    }
    if (!answer.has_value()) break;
    context_.AnswerSplit(handle, *std::move(answer));
  }
  if (std::optional<FetchOrder> order = source.dealer.TakeFetch())
    context_.effects.fetches.push_back({epoch_id_, source.index, *std::move(order)});
}

// The task says how many splits it has received, so a reply that was lost can be sent again.
auto EpochSplits::AnswerTask(Source& source, const wire::GetSplitRequest& request, absl::Time now)
    -> std::optional<Answer> {
  const auto* takers = FindOrNull(takers_, request.task_id());
  const stored::SplitTaker* known = takers == nullptr ? nullptr : FindOrNull(*takers, source.index);
  const int64_t taken = known == nullptr ? 0 : known->taken();
  if (known != nullptr && request.splits_received() == taken - 1)
    return AnswerWith(known->last_split());
  if (request.splits_received() != taken) {
    return absl::DataLossError(
        absl::StrCat("Task ", request.task_id(), " has received ", request.splits_received(),
                     " splits, but the dispatcher knows of ", taken, ". Start the epoch again."));
  }

  std::optional<Answer> dealt = Deal(source, request, now);
  if (!dealt.has_value() || !dealt->ok() || (*dealt)->end_of_splits()) return dealt;
  stored::SplitTaker& taker = takers_[request.task_id()][source.index];
  taker.set_epoch_id(epoch_id_);
  taker.set_task_id(request.task_id());
  taker.set_source(source.index);
  taker.set_taken(taken + 1);
  taker.set_last_split((*dealt)->split());
  context_.changes.Put("taker", TakerKey(taker),
                       [&](stored::Record& record) { *record.mutable_split_taker() = taker; });
  return dealt;
}

auto EpochSplits::Deal(Source& source, const wire::GetSplitRequest& request, absl::Time now)
    -> std::optional<Answer> {
  const int64_t pass = source.dealer.pass();
  // The pipeline has dropped the rest of the pass, and the returned splits with it.
  if (request.repetition() > pass) {
    while (!source.returned.empty()) EraseOldestReturned(source);
    Save(source);
  }
  std::optional<Split> split = TakeReturned(source);
  if (!split.has_value()) {
    if (request.repetition() < pass) return EndOfSplits();
    auto taken = source.dealer.Take(request.repetition());
    if (source.dealer.pass() != pass) source.forecast.reset();
    if (!taken.has_value()) return std::nullopt;
    if (!taken->ok()) return taken->status();
    split = **std::move(taken);
    if (!split.has_value()) {
      forecast_ = now;
      Save(source);
      return EndOfSplits();
    }
    Forecast(source, now);
  }
  for (auto* sum : {&counts_, &context_.splits}) sum->set_dealt(sum->dealt() + 1);
  if (request.task_id() == kStockTasks) ++source.dealt_to_stock;
  Save(source);
  return AnswerWith(*std::move(split));
}

std::optional<Split> EpochSplits::TakeReturned(Source& source) {
  if (source.returned.empty()) return std::nullopt;
  const stored::ReturnedSplits& oldest = source.returned.begin()->second;
  Split split = oldest.splits(static_cast<int>(source.redealt++));
  if (source.redealt == oldest.splits_size()) EraseOldestReturned(source);
  return split;
}

void EpochSplits::EraseOldestReturned(Source& source) {
  context_.changes.Erase("lease", source.returned.begin()->first);
  source.returned.erase(source.returned.begin());
  source.redealt = 0;
}

void EpochSplits::Forecast(Source& source, absl::Time now) {
  const std::optional<int64_t> remaining = source.dealer.remaining();
  if (!remaining.has_value()) return;
  if (!source.forecast.has_value()) source.forecast = EndForecast(*remaining + 1);
  if (const auto left = source.forecast->Count(now)) forecast_ = now + *left;
}

std::string EpochSplits::KeyOf(const Source& source) const {
  return absl::StrCat(epoch_id_, "/", source.index);
}

void EpochSplits::Save(const Source& source) {
  context_.changes.Put("source", KeyOf(source), [&](stored::Record& record) {
    stored::Source& saved = *record.mutable_source();
    saved.set_epoch_id(epoch_id_);
    saved.set_index(source.index);
    saved.set_dealt_to_stock(source.dealt_to_stock);
    saved.set_redealt(source.redealt);
    source.dealer.Save(saved);
  });
}

bool EpochSplits::Restore(const stored::Record& record) {
  if (record.has_source()) return RestoreSource(record.source());
  if (record.has_split_taker()) {
    const stored::SplitTaker& saved = record.split_taker();
    takers_[saved.task_id()][saved.source()] = saved;
    return saved.task_id() != kStockTasks && was_asked(saved.source()) &&
           IsStoredCount(saved.taken());
  }
  const stored::ReturnedSplits& saved = record.returned_splits();
  if (!was_asked(saved.source()) || saved.splits().empty()) return false;
  sources_.at(saved.source()).returned[saved.id()] = saved;
  return true;
}

bool EpochSplits::RestoreSource(const stored::Source& saved) {
  const bool counts =
      std::ranges::all_of(std::array{saved.index(), saved.position(), saved.bookmark_position(),
                                     saved.dealt_to_stock(), saved.redealt()},
                          IsStoredCount);
  if (!counts || saved.index() >= num_sources_ || saved.pass() < 0 ||
      saved.bookmark_position() > saved.position())
    return false;
  sources_[saved.index()] = {.index = saved.index(),
                             .dealer = SplitDealer(saved),
                             .redealt = saved.redealt(),
                             .dealt_to_stock = saved.dealt_to_stock()};
  return true;
}

bool EpochSplits::IsConsistent() const {
  return std::ranges::all_of(sources_, [](const auto& entry) {
    const Source& source = entry.second;
    return source.redealt <
           (source.returned.empty() ? 1 : source.returned.begin()->second.splits_size());
  });
}

}  // namespace feedline
