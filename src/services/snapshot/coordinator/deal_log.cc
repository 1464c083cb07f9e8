#include "services/snapshot/coordinator/deal_log.h"

#include <map>
#include <set>
#include <utility>

#include "reactor/macros.h"

namespace feedline::snapshot {

absl::StatusOr<std::vector<FoundStream>> FindStreams(Files& files, const Layout& layout) {
  for (const std::string& folder : {layout.Streams(), layout.Chunks()}) {
    FL_ASSIGN_OR_RETURN(const bool exists, files.Exists(folder));
    if (!exists) return Damaged(folder + " is missing");
  }
  FL_ASSIGN_OR_RETURN(const auto indices, ListNumbered(files, layout.Streams(), "stream"));
  // Only for show, and a listing may catch a writer in the middle of a commit.
  auto tallies = TallyChunks(files, layout).value_or(std::map<int64_t, Tally>());
  std::set<std::string> owners;
  std::vector<FoundStream> streams;
  for (const int64_t index : indices) {
    absl::StatusOr<std::string> owner = files.Read(layout.Owner(index));
    if (absl::IsNotFound(owner.status()) && !tallies.contains(index)) continue;
    FL_RETURN_IF_ERROR(owner.status());
    if (!owners.insert(*owner).second) {
      return Damaged(absl::StrCat(layout.Owner(index), " names ", *owner,
                                  ", but that worker is already assigned another stream"));
    }
    FL_ASSIGN_OR_RETURN(const bool done, files.Exists(layout.StreamDone(index)));
    // The last dispatcher may have died before it synced the name.
    FL_RETURN_IF_ERROR(files.SyncFolder(layout.Stream(index)));
    streams.push_back({index, *std::move(owner), done, tallies[index]});
  }
  return streams;
}

absl::Status NotTheOwner(std::string_view path, int64_t stream, std::string_view worker) {
  return absl::InternalError(absl::StrCat("Worker ", worker, " asked about stream ", stream,
                                          " of the snapshot at ", path,
                                          ", but that assignment is no longer available."));
}

absl::Status NotDealing(std::string_view path, const absl::Status& fault) {
  return absl::UnavailableError(
      absl::StrCat("The snapshot at ", path, " deals no work now. ", fault.message()));
}

absl::Status CheckFormatVersion(std::string_view path, int version, int known) {
  if (version <= known) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      path, " has format version ", version, ", from a newer Feedline; this one reads version ",
      known, ". Finish the snapshot with the newer dispatcher."));
}

}  // namespace feedline::snapshot
