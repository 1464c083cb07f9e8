// The part of SplitLog that reads a snapshot's folder, as either kind of dispatcher left it.

#include <algorithm>
#include <set>
#include <utility>

#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/snapshot/coordinator/split_log.h"

namespace feedline::snapshot {

absl::Status SplitLog::Recover(const std::vector<FoundStream>& streams) {
  MutexLock lock(mutex_);
  for (const FoundStream& stream : streams)
    accounts_[stream.index] = {stream.owner, std::vector<int64_t>(sources_.size())};
  FL_ASSIGN_OR_RETURN(const int64_t logged, RestoreFromLog());
  FL_ASSIGN_OR_RETURN(std::vector<SplitId> splits, ListAllSplits());
  if (log_files_ > 0) FL_RETURN_IF_ERROR(DropTornTail(streams, splits, logged));
  std::vector<int64_t> dealt_in_pass(sources_.size());
  for (const SplitId& id : splits) {
    if (id.global != dealt_) {
      return Damaged(absl::StrCat("Found ", id.global < dealt_ ? "duplicate" : "missing",
                                  " global split index ", std::min(id.global, dealt_.load()),
                                  " in ", layout_.Streams()));
    }
    ++dealt_;
    if (id.local != accounts_.at(id.stream).counts[id.source]++)
      return Damaged(layout_.SplitFile(id) + " is out of sequence");
    if (id.pass == sources_[id.source].pass) ++dealt_in_pass[id.source];
  }
  for (const FoundStream& stream : streams) FL_RETURN_IF_ERROR(MakeStream(stream.index));
  for (size_t index = 0; index < sources_.size(); ++index) {
    const Source& source = sources_[index];
    if (source.pass > 0) FL_RETURN_IF_ERROR(source.splits->Reset());
    for (int64_t skipped = 0; skipped < dealt_in_pass[index]; ++skipped) {
      FL_ASSIGN_OR_RETURN(const std::optional<Split> split, source.splits->Next());
      if (split.has_value()) continue;
      return Damaged(absl::StrCat(layout_.Streams(), " holds ", dealt_in_pass[index],
                                  " splits of a source that now has only ", skipped));
    }
  }

  if (log_files_ == 0) FL_RETURN_IF_ERROR(RemoveTree(*files_, layout_.Scratch()));
  for (const std::string& folder : {layout_.Scratch(), layout_.SplitLogFolder()}) {
    FL_RETURN_IF_ERROR(EnsureFolder(*files_, folder));
    FL_RETURN_IF_ERROR(files_->SyncFolder(ParentOf(folder)));
  }
  for (int64_t global = logged; global < dealt_; ++global) {
    FL_ASSIGN_OR_RETURN(const Split split, ReadSplit(*files_, layout_, splits[global]));
    FL_RETURN_IF_ERROR(Remember(splits[global], split));
  }
  // Even if empty: a log shows that the files beyond it may be torn.
  return WriteLog();
}

// Returns how many splits the log holds.
absl::StatusOr<int64_t> SplitLog::RestoreFromLog() {
  int64_t logged = 0;
  for (;; ++log_files_) {
    const std::string path = layout_.SplitLogFile(log_files_);
    stored::SnapshotDeals deals;
    const absl::Status read = ReadRecord(*files_, path, deals);
    if (absl::IsNotFound(read)) return logged;
    FL_RETURN_IF_ERROR(read);
    FL_RETURN_IF_ERROR(CheckFormatVersion(path, deals.format_version(), kLogFormatVersion));
    for (const stored::SnapshotDeals::Deal& deal : deals.deals()) {
      const SplitId id{deal.stream(), deal.source(), deal.pass(), deal.local_index(),
                       deal.global_index()};
      if (!accounts_.contains(id.stream)) return Damaged(layout_.Owner(id.stream) + " is missing");
      ++logged;
      const absl::StatusOr<Split> found = ReadSplit(*files_, layout_, id);
      if (found.ok() && *found == deal.split()) continue;
      for (const std::string& folder :
           {layout_.Splits(id.stream), layout_.Source(id.stream, id.source),
            layout_.Pass(id.stream, id.source, id.pass)}) {
        FL_RETURN_IF_ERROR(EnsureFolder(*files_, folder));
      }
      FL_RETURN_IF_ERROR(WriteSplit(id, deal.split()));
    }
  }
}

// Returns the splits in the order of their global indices, and finds each source's pass.
absl::StatusOr<std::vector<SplitId>> SplitLog::ListAllSplits() {
  std::vector<SplitId> splits;
  for (const auto& [stream, account] : accounts_) {
    FL_ASSIGN_OR_RETURN(const auto indices,
                        ListNumbered(*files_, layout_.Splits(stream), "source"));
    for (const int64_t source : indices) {
      if (source >= std::ssize(sources_)) {
        return Damaged(absl::StrCat("Found conflict between the number of sources, ",
                                    sources_.size(), ", and ", layout_.Source(stream, source)));
      }
      FL_ASSIGN_OR_RETURN(const SplitListing listing, ListSplits(*files_, layout_, stream, source));
      if (listing.pass >= limits::kSnapshotPasses)
        return Damaged(layout_.Pass(stream, source, listing.pass) + " is too high");
      sources_[source].pass = std::max(sources_[source].pass, listing.pass);
      splits.insert(splits.end(), listing.splits.begin(), listing.splits.end());
    }
  }
  std::ranges::sort(splits, {}, &SplitId::global);
  return splits;
}

absl::Status SplitLog::DropTornTail(const std::vector<FoundStream>& streams,
                                    std::vector<SplitId>& splits, int64_t logged) {
  const auto global_at = [&splits](int64_t place) {
    return place < std::ssize(splits) ? splits[place].global : INT64_MAX;
  };
  int64_t whole = std::min(logged, std::ssize(splits));
  for (; global_at(whole) == whole; ++whole) {
    const absl::Status read = ReadSplit(*files_, layout_, splits[whole]).status();
    if (absl::IsInternal(read)) break;
    FL_RETURN_IF_ERROR(read);
  }
  // No power cut makes a duplicate, so that is left for the caller to report.
  if (std::ranges::adjacent_find(splits, {}, &SplitId::global) != splits.end())
    return absl::OkStatus();
  std::set<std::string> folders;
  for (; std::ssize(splits) > whole; splits.pop_back()) {
    const SplitId& id = splits.back();
    if (std::ranges::find(streams, id.stream, &FoundStream::index)->done)
      return Damaged(absl::StrCat("Found missing global split index ", whole));
    FL_RETURN_IF_ERROR(files_->Remove(layout_.SplitFile(id)));
    folders.insert(layout_.Pass(id.stream, id.source, id.pass));
  }
  // Their indices will be used again, so they must not come back.
  for (const std::string& folder : folders) FL_RETURN_IF_ERROR(files_->SyncFolder(folder));
  return absl::OkStatus();
}

}  // namespace feedline::snapshot
