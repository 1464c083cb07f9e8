#pragma once

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/files.h"

// The names of a snapshot's files, and the functions that write and find them. The names are
// TensorFlow's, except for those of the units' ledger and the splits' log. Every function that
// takes Files blocks.
namespace feedline::snapshot {

// Which split this is, and who has it.
struct SplitId {
  int64_t stream = 0;
  int64_t source = 0;
  int64_t pass = 0;
  // This counts within the stream and source, and goes on from one pass to the next.
  int64_t local = 0;
  // Within the snapshot.
  int64_t global = 0;
};

struct ChunkId {
  int64_t stream = 0;
  int64_t index = 0;
  // -1 if unknown.
  int64_t elements = -1;
};

struct Layout {
  std::string Metadata() const { return base + "/snapshot.metadata"; }
  std::string ElementSpec() const { return base + "/dataset_spec.pb"; }
  std::string Graph() const { return base + "/dataset_def.proto"; }
  std::string Done() const { return base + "/DONE"; }
  std::string Error() const { return base + "/ERROR"; }
  std::string Chunks() const { return base + "/chunks"; }
  std::string Scratch() const { return base + "/prefetched_splits"; }
  // Inside the scratch space of TensorFlow's dispatcher, which empties it when it takes over.
  std::string SplitLogFolder() const { return Scratch() + "/source_0"; }
  std::string SplitLogFile(int64_t n) const { return absl::StrCat(SplitLogFolder(), "/deals_", n); }
  std::string Units() const { return base + "/units"; }
  std::string Terms() const { return Units() + "/terms"; }
  std::string Ledger() const { return Units() + "/ledger"; }
  std::string Streams() const { return base + "/streams"; }
  std::string Stream(int64_t stream) const { return absl::StrCat(Streams(), "/stream_", stream); }
  std::string Owner(int64_t stream) const { return Stream(stream) + "/owner_worker"; }
  std::string StreamDone(int64_t stream) const { return Stream(stream) + "/DONE"; }
  std::string StreamError(int64_t stream) const { return Stream(stream) + "/ERROR"; }
  std::string Uncommitted(int64_t stream) const { return Stream(stream) + "/uncommitted_chunks"; }
  std::string Checkpoints(int64_t stream) const { return Stream(stream) + "/checkpoints"; }
  std::string Splits(int64_t stream) const { return Stream(stream) + "/splits"; }
  std::string Source(int64_t stream, int64_t source) const {
    return absl::StrCat(Splits(stream), "/source_", source);
  }
  std::string Pass(int64_t stream, int64_t source, int64_t pass) const {
    return absl::StrCat(Source(stream, source), "/repetition_", pass);
  }
  std::string SplitFile(const SplitId& id) const {
    return absl::StrCat(Pass(id.stream, id.source, id.pass), "/split_", id.local, "_", id.global);
  }
  std::string ChunkFile(const ChunkId& id) const {
    return absl::StrCat(Chunks(), "/chunk_", id.stream, "_", id.index, "_", id.elements);
  }

  std::string base;
};

// The name under which a worker owns a stream that it has adopted. TensorFlow's dispatcher would
// refuse to recover a snapshot in which two streams have one owner.
std::string AdopterName(std::string_view worker, int64_t stream);

// The numbers in a name such as split_3_17, if it has this prefix and that many. Only the last may
// be -1, and only if `last_may_be_unknown`.
std::optional<std::vector<int64_t>> NumbersIn(std::string_view name, std::string_view prefix,
                                              size_t count, bool last_may_be_unknown = false);

// The error for a folder that no crash could have left as it is.
absl::Status Damaged(std::string_view what);

// Sorted, and without temporary files. A folder that is missing is empty.
absl::StatusOr<std::vector<std::string>> ListPublished(Files& files, const std::string& folder);

// The sorted numbers of a folder's entries, all of which must be named <prefix>_<number>.
absl::StatusOr<std::vector<int64_t>> ListNumbered(Files& files, const std::string& folder,
                                                  std::string_view prefix);

struct SplitListing {
  std::vector<SplitId> splits;
  // The highest that has a folder.
  int64_t pass = 0;
};

// In the order of their local indices.
absl::StatusOr<SplitListing> ListSplits(Files& files, const Layout& layout, int64_t stream,
                                        int64_t source);

absl::StatusOr<std::string> ReadSplit(Files& files, const Layout& layout, const SplitId& id);

// By stream, and then by index.
absl::StatusOr<std::vector<ChunkId>> ListChunks(Files& files, const Layout& layout,
                                                std::optional<int64_t> only_stream);

// What a stream has committed.
struct Tally {
  // Never overflows, although names and reports can claim anything.
  void Add(const Tally& other);

  int64_t chunks = 0;
  // Leaves out chunks whose names give no count.
  int64_t elements = 0;
  int64_t bytes = 0;
};

// By stream. Fails unless each stream's chunks are numbered from 0 without gap or repeat.
absl::StatusOr<std::map<int64_t, Tally>> TallyChunks(Files& files, const Layout& layout,
                                                     std::optional<int64_t> only_stream = {});

absl::Status WriteFile(Files& files, const std::string& path, std::string_view bytes,
                       Durability durability);

// Makes the file appear whole or not at all.
absl::Status Publish(Files& files, const std::string& path, std::string_view bytes,
                     Durability durability);

// A synced Snappy file with one record, which is a serialized message.
absl::Status PublishRecord(Files& files, const std::string& path, const std::string& record);
absl::Status ReadRecord(Files& files, const std::string& path,
                        google::protobuf::MessageLite& message);

// These succeed if the work is done already.
absl::Status EnsureFolder(Files& files, const std::string& path);
absl::Status RemoveTree(Files& files, const std::string& path);

// Empty for the top of a file system.
std::string ParentOf(std::string_view path);

}  // namespace feedline::snapshot
