// The part of SplitLog that reads a snapshot's folder, as either kind of dispatcher left it.

#include <algorithm>
#include <set>
#include <utility>

#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/snapshot/coordinator/split_log.h"
#include "services/snapshot/format/record_format.h"

namespace feedline::snapshot {

absl::Status SplitLog::Recover(std::vector<FoundStream>& streams) {
  MutexLock lock(mutex_);
  FL_RETURN_IF_ERROR(ReadStreams(streams));
  FL_ASSIGN_OR_RETURN(const int64_t logged, RestoreFromLog());
  FL_ASSIGN_OR_RETURN(std::vector<SplitId> splits, ListAllSplits());
  if (log_files_ > 0) FL_RETURN_IF_ERROR(DropTornTail(streams, splits, logged));
  for (const SplitId& id : splits) {
    if (id.global != dealt_) {
      return Damaged(absl::StrCat("Found ", id.global < dealt_ ? "duplicate" : "missing",
                                  " global split index ", std::min(id.global, dealt_.load()),
                                  " in ", layout_.Streams()));
    }
    ++dealt_;
    if (id.local != accounts_.at(id.stream).counts[id.source]++)
      return Damaged(layout_.SplitFile(id) + " is out of sequence");
    Source& source = sources_[id.source];
    if (id.pass == source.pass) ++source.dealt_in_pass;
  }
  for (const FoundStream& stream : streams) FL_RETURN_IF_ERROR(MakeStream(stream.index));
  for (const Source& source : sources_) {
    if (source.pass > 0) FL_RETURN_IF_ERROR(source.splits->Reset());
    for (int64_t skipped = 0; skipped < source.dealt_in_pass; ++skipped) {
      FL_ASSIGN_OR_RETURN(const std::optional<Split> split, source.splits->Next());
      if (split.has_value()) continue;
      return Damaged(absl::StrCat(layout_.Streams(), " holds ", source.dealt_in_pass,
                                  " splits of a source that now has only ", skipped));
    }
  }

  if (log_files_ == 0) FL_RETURN_IF_ERROR(RemoveTree(*files_, layout_.Scratch()));
  for (const std::string& folder : {layout_.Scratch(), LogFolder()}) {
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

absl::Status SplitLog::ReadStreams(std::vector<FoundStream>& streams) {
  for (const std::string& folder : {layout_.Streams(), layout_.Chunks()}) {
    FL_ASSIGN_OR_RETURN(const bool exists, files_->Exists(folder));
    if (!exists) return Damaged(folder + " is missing");
  }
  FL_ASSIGN_OR_RETURN(const auto indices, ListNumbered(*files_, layout_.Streams(), "stream"));
  // Only for show, and a listing may catch a writer in the middle of a commit.
  auto tallies = TallyChunks(*files_, layout_).value_or(std::map<int64_t, Tally>());
  std::set<std::string> owners;
  for (const int64_t index : indices) {
    absl::StatusOr<std::string> owner = files_->Read(layout_.Owner(index));
    // Nobody was told of such a stream.
    if (absl::IsNotFound(owner.status()) && !tallies.contains(index)) continue;
    FL_RETURN_IF_ERROR(owner.status());
    if (!owners.insert(*owner).second) {
      return Damaged(absl::StrCat(layout_.Owner(index), " names ", *owner,
                                  ", but that worker is already assigned another stream"));
    }
    FL_ASSIGN_OR_RETURN(const bool done, files_->Exists(layout_.StreamDone(index)));
    // The last dispatcher may have died before it synced the name.
    FL_RETURN_IF_ERROR(files_->SyncFolder(layout_.Stream(index)));
    accounts_[index] = {*owner, std::vector<int64_t>(sources_.size())};
    streams.push_back({index, *std::move(owner), done, tallies[index]});
  }
  return absl::OkStatus();
}

// Returns how many splits the log holds.
absl::StatusOr<int64_t> SplitLog::RestoreFromLog() {
  int64_t logged = 0;
  for (;; ++log_files_) {
    const std::string path = absl::StrCat(LogFolder(), "/deals_", log_files_);
    const absl::StatusOr<std::string> bytes = files_->Read(path);
    if (absl::IsNotFound(bytes.status())) return logged;
    FL_RETURN_IF_ERROR(bytes.status());
    const auto records = DecodeRecords(*bytes, Codec::kSnappy);
    stored::SnapshotDeals deals;
    if (!records.ok() || records->size() != 1 || !deals.ParseFromString(records->front()))
      return Damaged("Can't parse " + path);
    if (deals.format_version() > kLogFormatVersion) {
      return absl::FailedPreconditionError(
          absl::StrCat(path, " has format version ", deals.format_version(),
                       ", from a newer Feedline; this one reads version ", kLogFormatVersion,
                       ". Finish the snapshot with the newer dispatcher."));
    }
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
