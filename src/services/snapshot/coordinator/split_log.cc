#include "services/snapshot/coordinator/split_log.h"

#include <algorithm>
#include <utility>

#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/snapshot/format/record_format.h"

namespace feedline::snapshot {
namespace {

// Of the splits that wait for the log.
constexpr size_t kBatchBytes = size_t{4} << 20U;

// Not a code that clients retry: the caller must go back to its last commit.
absl::Status Forgotten(int64_t known, int64_t claimed) {
  return absl::OutOfRangeError(absl::StrCat("The stream has been dealt ", known,
                                            " splits, and not ", claimed,
                                            ". The dispatcher's machine may have lost power."));
}

absl::Status CheckPass(int64_t wanted, int64_t current) {
  const int64_t most = std::min(current + limits::kSkippedPasses, limits::kSnapshotPasses - 1);
  if (wanted >= 0 && wanted <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("repetition_index is ", wanted, ", but must now be from 0 to ", most,
                   ". Save the data once, and repeat it after loading."));
}

std::optional<int64_t> SplitsInAPass(const SplitSources& sources) {
  int64_t total = 0;
  for (const std::unique_ptr<SplitSource>& source : sources) {
    const int64_t size = source->size();
    // The second is the counter of an enumerate, which stands for endless.
    if (size < 0 || size > limits::kLargestId - total) return std::nullopt;
    total += size;
  }
  return total;
}

}  // namespace

SplitLog::SplitLog(std::shared_ptr<Files> files, Layout layout, SplitSources sources, bool one_pass)
    : files_(std::move(files)),
      layout_(std::move(layout)),
      total_(one_pass ? SplitsInAPass(sources) : std::nullopt) {
  for (std::unique_ptr<SplitSource>& source : sources) sources_.push_back({std::move(source)});
}

void SplitLog::Describe(wire::SnapshotStatus& status) const {
  status.set_splits_dealt(dealt_);
  if (total_.has_value()) status.set_splits_total(*total_);
}

absl::Status SplitLog::Assign(int64_t stream, const std::string& owner) {
  MutexLock lock(mutex_);
  FL_RETURN_IF_ERROR(WhyUnusable());
  const auto [account, is_new] = accounts_.try_emplace(stream);
  account->second.owner = owner;
  account->second.counts.resize(sources_.size());
  if (is_new) FL_RETURN_IF_ERROR(Guard(MakeStream(stream)));
  return Guard(Publish(*files_, layout_.Owner(stream), owner, Durability::kSynced));
}

absl::Status SplitLog::MakeStream(int64_t stream) {
  FL_RETURN_IF_ERROR(EnsureFolder(*files_, layout_.Stream(stream)));
  FL_RETURN_IF_ERROR(EnsureFolder(*files_, layout_.Splits(stream)));
  for (int64_t source = 0; source < std::ssize(sources_); ++source) {
    FL_RETURN_IF_ERROR(EnsureFolder(*files_, layout_.Source(stream, source)));
    for (int64_t pass = 0; pass <= sources_[source].pass; ++pass)
      FL_RETURN_IF_ERROR(EnsureFolder(*files_, layout_.Pass(stream, source, pass)));
  }
  return files_->SyncFolder(layout_.Streams());
}

absl::StatusOr<wire::GetSnapshotSplitResponse> SplitLog::Deal(
    const wire::GetSnapshotSplitRequest& wanted) {
  MutexLock lock(mutex_);
  FL_ASSIGN_OR_RETURN(Account * account, AccountOf(wanted.stream_index(), wanted.worker_address()));
  Source& source = sources_[wanted.source_index()];
  int64_t& count = account->counts[wanted.source_index()];
  FL_RETURN_IF_ERROR(CheckPass(wanted.repetition_index(), source.pass));
  wire::GetSnapshotSplitResponse response;
  response.set_local_split_index(count);
  if (wanted.has_received() && wanted.received() != count) {
    if (wanted.received() > count) return Forgotten(count, wanted.received());
    return response;
  }
  if (wanted.repetition_index() < source.pass) {
    response.set_end_of_splits(true);
    return response;
  }
  const bool reset = wanted.repetition_index() > source.pass;
  if (reset) FL_RETURN_IF_ERROR(Guard(Advance(wanted.source_index(), wanted.repetition_index())));
  std::shared_ptr<SplitSource> from = source.splits;
  lock.unlock();
  absl::Status fetched = reset ? from->Reset() : absl::OkStatus();
  if (fetched.ok()) fetched = source.Fetch(*from);
  from.reset();
  lock.lock();
  FL_RETURN_IF_ERROR(Guard(fetched));
  FL_RETURN_IF_ERROR(AccountOf(wanted.stream_index(), wanted.worker_address()).status());

  if (std::optional<Split> split = std::exchange(source.ready, std::nullopt)) {
    const SplitId id{wanted.stream_index(), wanted.source_index(), source.pass, count, dealt_};
    FL_RETURN_IF_ERROR(Guard(WriteSplit(id, *split)));
    FL_RETURN_IF_ERROR(Guard(Remember(id, *split)));
    response.set_split(*std::move(split));
    ++count;
    ++dealt_;
    return response;
  }
  // The caller will never ask for this pass again, so none of its splits may come back.
  if (unlogged_.deals_size() > 0) FL_RETURN_IF_ERROR(Guard(WriteLog()));
  response.set_end_of_splits(true);
  return response;
}

absl::Status SplitLog::Advance(int64_t source, int64_t pass) {
  if (unlogged_.deals_size() > 0) FL_RETURN_IF_ERROR(WriteLog());
  for (int64_t next = sources_[source].pass + 1; next <= pass; ++next) {
    for (const auto& [stream, account] : accounts_)
      FL_RETURN_IF_ERROR(EnsureFolder(*files_, layout_.Pass(stream, source, next)));
  }
  sources_[source].pass = pass;
  sources_[source].ready.reset();
  sources_[source].exhausted = false;
  return absl::OkStatus();
}

absl::Status SplitLog::Source::Fetch(SplitSource& from) {
  if (exhausted || ready.has_value()) return absl::OkStatus();
  FL_ASSIGN_OR_RETURN(ready, from.Next());
  exhausted = !ready.has_value();
  return absl::OkStatus();
}

absl::Status SplitLog::WriteSplit(const SplitId& id, const Split& split) {
  return Publish(*files_, layout_.SplitFile(id), EncodeRecords({&split, 1}, Codec::kNone),
                 Durability::kCached);
}

absl::Status SplitLog::Remember(const SplitId& id, const Split& split) {
  stored::SnapshotDeals::Deal& deal = *unlogged_.add_deals();
  deal.set_stream(id.stream);
  deal.set_source(id.source);
  deal.set_pass(id.pass);
  deal.set_local_index(id.local);
  deal.set_global_index(id.global);
  deal.set_split(split);
  unlogged_bytes_ += sizeof(deal) + split.size();
  return unlogged_bytes_ < kBatchBytes ? absl::OkStatus() : WriteLog();
}

absl::Status SplitLog::WriteLog() {
  unlogged_.set_format_version(kLogFormatVersion);
  const std::string record = std::exchange(unlogged_, {}).SerializeAsString();
  unlogged_bytes_ = 0;
  return PublishRecord(*files_, layout_.SplitLogFile(log_files_++), record);
}

absl::Status SplitLog::Sync(const wire::SyncSnapshotSplitsRequest& request) {
  MutexLock lock(mutex_);
  FL_ASSIGN_OR_RETURN(const Account* account, AccountOf(request.stream_index(), request.owner()));
  if (request.taken_size() != std::ssize(sources_)) {
    return absl::InvalidArgumentError(absl::StrCat("The request counts ", request.taken_size(),
                                                   " sources, but there are ", sources_.size(),
                                                   "."));
  }
  for (int source = 0; source < request.taken_size(); ++source) {
    if (request.taken(source) > account->counts[source])
      return Forgotten(account->counts[source], request.taken(source));
  }
  return unlogged_.deals_size() > 0 ? Guard(WriteLog()) : absl::OkStatus();
}

void SplitLog::Close() {
  std::vector<std::shared_ptr<SplitSource>> released;
  {
    MutexLock lock(mutex_);
    if (std::exchange(closed_, true)) return;
    for (Source& source : sources_) released.push_back(std::move(source.splits));
  }
  for (const std::shared_ptr<SplitSource>& source : released) source->Cancel();
}

absl::StatusOr<SplitLog::Account*> SplitLog::AccountOf(int64_t stream, const std::string& owner) {
  FL_RETURN_IF_ERROR(WhyUnusable());
  const auto found = accounts_.find(stream);
  if (found == accounts_.end() || found->second.owner != owner)
    return NotTheOwner(layout_.base, stream, owner);
  return &found->second;
}

absl::Status SplitLog::Guard(const absl::Status& outcome) {
  if (!closed_) fault_.Update(outcome);
  return WhyUnusable();
}

absl::Status SplitLog::WhyUnusable() const {
  return !closed_ && fault_.ok() ? absl::OkStatus() : NotDealing(layout_.base, fault_);
}

absl::Status SplitLog::fault() const {
  MutexLock lock(mutex_);
  return fault_;
}

}  // namespace feedline::snapshot
