#include "services/snapshot/writer/stream_folder.h"

#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "reactor/macros.h"

namespace feedline::snapshot {
namespace {

constexpr std::string_view kWriterPrefix = "writer_";
constexpr const char* kClaimFile = "/lease";
constexpr std::string_view kShards = "_CHUNK_SHARDS_";

std::string RandomToken() {
  std::random_device random;
  return absl::StrFormat("%08x%08x", random(), random());
}

// An uncommitted chunk of ours ends its name with this and its count. TensorFlow's do not.
constexpr std::string_view kCountMark = "_holding_";

int64_t CountInName(std::string_view name) {
  const size_t mark = name.rfind(kCountMark);
  int64_t count = 0;
  return mark != std::string_view::npos &&
                 absl::SimpleAtoi(name.substr(mark + kCountMark.size()), &count)
             ? count
             : -1;
}

}  // namespace

StreamFolder::StreamFolder(Files& files, Layout layout, int64_t stream, std::string owner)
    : files_(files),
      layout_(std::move(layout)),
      stream_(stream),
      owner_(std::move(owner)),
      token_(RandomToken()),
      own_folder_(absl::StrCat(layout_.Stream(stream), "/", kWriterPrefix, token_)) {}

StreamFolder::~StreamFolder() { RemoveTree(files_, own_folder_).IgnoreError(); }

// The order of these steps matters. A writer that passes the check of the owner has already made a
// claim that any successor will find. And the folders that it has listed cannot include a
// successor's.
absl::Status StreamFolder::FenceOthers() {
  FL_RETURN_IF_ERROR(files_.MakeFolder(own_folder_));
  FL_RETURN_IF_ERROR(WriteFile(files_, own_folder_ + kClaimFile, "", Durability::kCached));
  FL_ASSIGN_OR_RETURN(const auto names, files_.List(layout_.Stream(stream_)));
  FL_RETURN_IF_ERROR(CheckOwner());
  for (const std::string& name : names) {
    const std::string folder = absl::StrCat(layout_.Stream(stream_), "/", name);
    if (!name.starts_with(kWriterPrefix) || folder == own_folder_) continue;
    FL_RETURN_IF_ERROR(RemoveTree(files_, folder + kClaimFile));
    FL_ASSIGN_OR_RETURN(const auto staged, ListPublished(files_, folder));
    for (const std::string& file : staged)
      FL_RETURN_IF_ERROR(RemoveTree(files_, absl::StrCat(folder, "/", file)));
    // A file that appears from now on is never published.
    files_.Remove(folder).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status StreamFolder::CheckOwner() const {
  FL_ASSIGN_OR_RETURN(const std::string owner, files_.Read(layout_.Owner(stream_)));
  if (owner == owner_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(layout_.Owner(stream_), " names '", owner, "', and not '", owner_, "'."));
}

absl::Status StreamFolder::CheckClaim() const {
  FL_ASSIGN_OR_RETURN(const bool held, files_.Exists(own_folder_ + kClaimFile));
  if (held) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("Another writer has taken over ", layout_.Stream(stream_),
                                         ", or it was deleted."));
}

absl::StatusOr<StreamFolder::Resumption> StreamFolder::TakeOver() {
  FL_RETURN_IF_ERROR(FenceOthers());
  FL_ASSIGN_OR_RETURN(const bool done, files_.Exists(layout_.StreamDone(stream_)));
  if (done) {
    FL_RETURN_IF_ERROR(Retally());
    FL_RETURN_IF_ERROR(files_.SyncFolder(layout_.Stream(stream_)));
    FL_RETURN_IF_ERROR(CleanUp());
    return Resumption{.done = true};
  }
  const std::string uncommitted = layout_.Uncommitted(stream_);
  const std::string checkpoints = layout_.Checkpoints(stream_);
  FL_RETURN_IF_ERROR(EnsureFolder(files_, uncommitted));
  FL_RETURN_IF_ERROR(EnsureFolder(files_, checkpoints));
  FL_RETURN_IF_ERROR(files_.SyncFolder(layout_.Stream(stream_)));
  // The last writer may have died before it synced what the steps below rely on.
  FL_RETURN_IF_ERROR(files_.SyncFolder(checkpoints));

  FL_ASSIGN_OR_RETURN(const auto checkpoint_names, ListPublished(files_, checkpoints));
  std::multimap<int64_t, std::string> by_index;
  for (const std::string& name : checkpoint_names) {
    const std::string path = absl::StrCat(checkpoints, "/", name);
    const auto numbers = NumbersIn(name, "checkpoint", 2, /*last_may_be_unknown=*/true);
    if (!numbers.has_value()) return Damaged("Can't parse " + path);
    by_index.emplace(numbers->front(), path);
  }
  for (const auto& [index, path] : by_index) checkpoints_.push_back(path);
  const int64_t end = by_index.empty() ? 0 : by_index.rbegin()->first;
  Resumption resumption;
  if (!checkpoints_.empty()) {
    FL_ASSIGN_OR_RETURN(resumption.checkpoint, files_.Read(checkpoints_.back()));
  }

  FL_RETURN_IF_ERROR(ResolveUncommitted(end));
  FL_RETURN_IF_ERROR(RemoveOldCheckpoints());
  return resumption;
}

// Leaves exactly the chunks below `end` committed, and none uncommitted.
absl::Status StreamFolder::ResolveUncommitted(int64_t end) {
  const std::string uncommitted = layout_.Uncommitted(stream_);
  std::vector<std::string> covered;
  std::vector<std::string> surplus;
  std::vector<ChunkId> chunks;
  // The last writer may still be moving its chunks, and be caught between the two listings.
  for (size_t before = SIZE_MAX;; before = covered.size()) {
    FL_ASSIGN_OR_RETURN(const auto names, ListPublished(files_, uncommitted));
    covered = surplus = {};
    for (const std::string& name : names) {
      const auto numbers = NumbersIn(name.substr(0, name.find(kShards)), "chunk", 1);
      if (!numbers.has_value())
        return Damaged(absl::StrCat("Can't parse ", uncommitted, "/", name));
      (numbers->front() < end ? covered : surplus).push_back(name);
    }
    FL_ASSIGN_OR_RETURN(chunks, ListChunks(files_, layout_, stream_));
    // So nothing that was read until now is a successor's.
    FL_RETURN_IF_ERROR(CheckClaim());
    if (std::ssize(chunks) + std::ssize(covered) == end) break;
    if (covered.size() < before) continue;
    return Damaged(absl::StrCat(layout_.Stream(stream_), " has ", chunks.size() + covered.size(),
                                " chunks, but a checkpoint for ", end));
  }
  // Filling the gaps in order gives a file the same index whoever moves it, and when.
  int64_t index = 0;
  for (const std::string& name : covered) {
    while (std::ranges::binary_search(chunks, index, {}, &ChunkId::index)) ++index;
    FL_RETURN_IF_ERROR(MoveToChunks(name, index++));
  }
  FL_RETURN_IF_ERROR(files_.SyncFolder(layout_.Chunks()));
  for (const std::string& name : surplus)
    FL_RETURN_IF_ERROR(RemoveTree(files_, absl::StrCat(uncommitted, "/", name)));
  FL_RETURN_IF_ERROR(Retally());
  // The same goes for the tally.
  return CheckClaim();
}

absl::Status StreamFolder::Retally() {
  FL_ASSIGN_OR_RETURN(auto tallies, TallyChunks(files_, layout_, stream_));
  committed_ = tallies[stream_];
  return absl::OkStatus();
}

absl::Status StreamFolder::Commit(const std::vector<StagedChunk>& chunks,
                                  std::string_view checkpoint) {
  const std::string uncommitted = layout_.Uncommitted(stream_);
  FL_RETURN_IF_ERROR(CheckClaim());
  std::vector<std::string> names;
  Tally after = committed_;
  for (const StagedChunk& chunk : chunks) {
    // Padded, since recovery takes them in the order of their names.
    names.push_back(absl::StrFormat("chunk_%d%s%s_%016d%s%d", committed_.chunks, kShards, token_,
                                    after.chunks++, kCountMark, chunk.elements));
    after.elements += chunk.elements;
    after.bytes += chunk.bytes;
    FL_RETURN_IF_ERROR(files_.Rename(chunk.path, absl::StrCat(uncommitted, "/", names.back())));
  }
  FL_RETURN_IF_ERROR(files_.SyncFolder(uncommitted));

  // A TensorFlow worker that has lost the stream removes this folder when it finds out.
  FL_RETURN_IF_ERROR(EnsureFolder(files_, layout_.Checkpoints(stream_)));
  checkpoints_.push_back(absl::StrCat(layout_.Checkpoints(stream_), "/checkpoint_", after.chunks,
                                      "_", after.elements - committed_.elements));
  // From here on the chunks count, whoever moves them.
  FL_RETURN_IF_ERROR(PublishFenced(checkpoints_.back(), checkpoint));
  FL_RETURN_IF_ERROR(RemoveOldCheckpoints());

  int64_t index = committed_.chunks;
  for (const std::string& name : names) FL_RETURN_IF_ERROR(MoveToChunks(name, index++));
  FL_RETURN_IF_ERROR(files_.SyncFolder(layout_.Chunks()));
  committed_ = after;
  return absl::OkStatus();
}

absl::Status StreamFolder::MoveToChunks(const std::string& name, int64_t index) {
  const std::string target = layout_.ChunkFile({stream_, index, CountInName(name)});
  const absl::Status moved =
      files_.Rename(absl::StrCat(layout_.Uncommitted(stream_), "/", name), target);
  // A predecessor or a successor may have been quicker.
  return absl::IsNotFound(moved) && files_.Exists(target).value_or(false) ? absl::OkStatus()
                                                                          : moved;
}

absl::Status StreamFolder::PublishFenced(const std::string& path, std::string_view bytes) {
  const std::string staged = own_folder_ + "/next";
  FL_RETURN_IF_ERROR(WriteFile(files_, staged, bytes, Durability::kSynced));
  FL_RETURN_IF_ERROR(CheckClaim());
  FL_RETURN_IF_ERROR(files_.Rename(staged, path));
  return files_.SyncFolder(ParentOf(path));
}

absl::Status StreamFolder::RemoveOldCheckpoints() {
  for (; checkpoints_.size() > 1; checkpoints_.erase(checkpoints_.begin()))
    FL_RETURN_IF_ERROR(RemoveTree(files_, checkpoints_.front()));
  return absl::OkStatus();
}

absl::Status StreamFolder::MarkDone() {
  const Tally expected = committed_;
  FL_RETURN_IF_ERROR(Retally());
  if (committed_.chunks != expected.chunks || committed_.bytes != expected.bytes) {
    return Damaged(absl::StrFormat(
        "%s committed %d chunks of %d bytes, but there are %d of %d bytes", layout_.Stream(stream_),
        expected.chunks, expected.bytes, committed_.chunks, committed_.bytes));
  }
  FL_RETURN_IF_ERROR(PublishFenced(layout_.StreamDone(stream_), ""));
  return CleanUp();
}

// Nothing reads these once the stream is done. An ERROR is that of an earlier owner.
absl::Status StreamFolder::CleanUp() {
  RemoveTree(files_, layout_.Checkpoints(stream_)).IgnoreError();
  RemoveTree(files_, layout_.StreamError(stream_)).IgnoreError();
  if (!owner_.ends_with(AdopterName("", stream_))) return absl::OkStatus();
  // An earlier owner may be a TensorFlow worker that is only frozen, and that ignores claims. All
  // its chunks must pass through this folder. So a file in the folder's place stops it from adding
  // any later.
  FL_RETURN_IF_ERROR(RemoveTree(files_, layout_.Uncommitted(stream_)));
  return WriteFile(files_, layout_.Uncommitted(stream_), "", Durability::kCached);
}

void StreamFolder::MarkFailed(const absl::Status& failure) {
  if (CheckOwner().ok())
    PublishFenced(layout_.StreamError(stream_), failure.ToString()).IgnoreError();
}

}  // namespace feedline::snapshot
