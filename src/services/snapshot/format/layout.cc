#include "services/snapshot/format/layout.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/snapshot/format/record_format.h"

namespace feedline::snapshot {
namespace {

constexpr std::string_view kTemporary = ".tmp";

absl::Status BadName(std::string_view folder, std::string_view name, std::string_view form) {
  return Damaged(absl::StrCat("Can't parse ", folder, "/", name, ". Expected ", form));
}

}  // namespace

std::string AdopterName(std::string_view worker, int64_t stream) {
  return absl::StrCat(worker, "#", stream);
}

std::optional<std::vector<int64_t>> NumbersIn(std::string_view name, std::string_view prefix,
                                              size_t count, bool last_may_be_unknown) {
  const std::vector<std::string_view> words = absl::StrSplit(name, '_');
  if (words.size() != count + 1 || words[0] != prefix) return std::nullopt;
  std::vector<int64_t> numbers(count);
  for (size_t i = 0; i < count; ++i) {
    const int64_t least = last_may_be_unknown && i + 1 == count ? -1 : 0;
    if (!absl::SimpleAtoi(words[i + 1], &numbers[i]) || numbers[i] < least ||
        numbers[i] > limits::kLargestId || absl::StrCat(numbers[i]) != words[i + 1]) {
      return std::nullopt;
    }
  }
  return numbers;
}

absl::Status Damaged(std::string_view what) {
  return absl::InternalError(
      absl::StrCat("The snapshot is damaged: ", what, ". Delete its folder, and save it again."));
}

absl::StatusOr<std::vector<std::string>> ListPublished(Files& files, const std::string& folder) {
  absl::StatusOr<std::vector<std::string>> names = files.List(folder);
  if (absl::IsNotFound(names.status())) return std::vector<std::string>();
  if (!names.ok()) return names;
  std::erase_if(*names, [](const std::string& name) { return name.ends_with(kTemporary); });
  std::ranges::sort(*names);
  return names;
}

absl::StatusOr<std::vector<int64_t>> ListNumbered(Files& files, const std::string& folder,
                                                  std::string_view prefix) {
  FL_ASSIGN_OR_RETURN(const auto names, ListPublished(files, folder));
  std::vector<int64_t> numbers;
  for (const std::string& name : names) {
    const auto parsed = NumbersIn(name, prefix, 1);
    if (!parsed.has_value()) return BadName(folder, name, absl::StrCat(prefix, "_<index>"));
    numbers.push_back(parsed->front());
  }
  std::ranges::sort(numbers);
  return numbers;
}

absl::StatusOr<SplitListing> ListSplits(Files& files, const Layout& layout, int64_t stream,
                                        int64_t source) {
  FL_ASSIGN_OR_RETURN(const auto passes,
                      ListNumbered(files, layout.Source(stream, source), "repetition"));
  SplitListing listing;
  for (const int64_t pass : passes) {
    listing.pass = pass;
    const std::string folder = layout.Pass(stream, source, pass);
    FL_ASSIGN_OR_RETURN(const auto names, ListPublished(files, folder));
    for (const std::string& name : names) {
      const auto numbers = NumbersIn(name, "split", 2);
      if (!numbers.has_value()) return BadName(folder, name, "split_<local index>_<global index>");
      const SplitId id{stream, source, pass, (*numbers)[0], (*numbers)[1]};
      if (id.local > id.global) {
        return Damaged(absl::StrCat("The local split index of ", folder, "/", name,
                                    " exceeds the global split index"));
      }
      listing.splits.push_back(id);
    }
  }
  std::ranges::sort(listing.splits, {}, &SplitId::local);
  return listing;
}

absl::StatusOr<std::string> ReadSplit(Files& files, const Layout& layout, const SplitId& id) {
  const std::string path = layout.SplitFile(id);
  FL_ASSIGN_OR_RETURN(const std::string bytes, files.Read(path));
  auto records = DecodeRecords(bytes, Codec::kNone);
  if (!records.ok() || records->size() != 1) return Damaged(path + " does not hold one split");
  return std::move(records->front());
}

void Tally::Add(const Tally& other) {
  for (const auto member : {&Tally::chunks, &Tally::elements, &Tally::bytes})
    this->*member += std::clamp<int64_t>(other.*member, 0, limits::kLargestId - this->*member);
}

absl::StatusOr<std::vector<ChunkId>> ListChunks(Files& files, const Layout& layout,
                                                std::optional<int64_t> only_stream) {
  FL_ASSIGN_OR_RETURN(const auto names, files.List(layout.Chunks()));
  std::vector<ChunkId> chunks;
  for (const std::string& name : names) {
    const auto numbers = NumbersIn(name, "chunk", 3, /*last_may_be_unknown=*/true);
    if (numbers.has_value() && numbers->front() == only_stream.value_or(numbers->front()))
      chunks.push_back({(*numbers)[0], (*numbers)[1], (*numbers)[2]});
  }
  std::ranges::sort(chunks, {}, [](const ChunkId& id) { return std::pair(id.stream, id.index); });
  return chunks;
}

absl::StatusOr<std::map<int64_t, Tally>> TallyChunks(Files& files, const Layout& layout,
                                                     std::optional<int64_t> only_stream) {
  FL_ASSIGN_OR_RETURN(const auto chunks, ListChunks(files, layout, only_stream));
  std::map<int64_t, Tally> tallies;
  for (const ChunkId& id : chunks) {
    Tally& tally = tallies[id.stream];
    if (id.index != tally.chunks) {
      return Damaged(absl::StrCat(layout.Chunks(), id.index < tally.chunks ? " repeats" : " lacks",
                                  " chunk ", std::min(id.index, tally.chunks), " of stream ",
                                  id.stream));
    }
    FL_ASSIGN_OR_RETURN(const int64_t bytes, files.Size(layout.ChunkFile(id)));
    tally.Add({1, id.elements, bytes});
  }
  return tallies;
}

absl::Status WriteFile(Files& files, const std::string& path, std::string_view bytes,
                       Durability durability) {
  FL_ASSIGN_OR_RETURN(const auto file, files.Create(path));
  FL_RETURN_IF_ERROR(file->Append(bytes));
  return file->Close(durability);
}

absl::Status Publish(Files& files, const std::string& path, std::string_view bytes,
                     Durability durability) {
  const std::string temporary = absl::StrCat(path, kTemporary);
  FL_RETURN_IF_ERROR(WriteFile(files, temporary, bytes, durability));
  FL_RETURN_IF_ERROR(files.Rename(temporary, path));
  return durability == Durability::kSynced ? files.SyncFolder(ParentOf(path)) : absl::OkStatus();
}

absl::Status PublishRecord(Files& files, const std::string& path, const std::string& record) {
  return Publish(files, path, EncodeRecords({&record, 1}, Codec::kSnappy), Durability::kSynced);
}

absl::Status ReadRecord(Files& files, const std::string& path,
                        google::protobuf::MessageLite& message) {
  FL_ASSIGN_OR_RETURN(const std::string bytes, files.Read(path));
  const auto records = DecodeRecords(bytes, Codec::kSnappy);
  if (records.ok() && records->size() == 1 && message.ParseFromString(records->front()))
    return absl::OkStatus();
  return Damaged("Can't parse " + path);
}

absl::Status EnsureFolder(Files& files, const std::string& path) {
  const absl::Status made = files.MakeFolder(path);
  return absl::IsAlreadyExists(made) ? absl::OkStatus() : made;
}

absl::Status RemoveTree(Files& files, const std::string& path) {
  // Removing comes first, so that a link is never followed.
  absl::Status removed = files.Remove(path);
  if (removed.ok() || absl::IsNotFound(removed)) return absl::OkStatus();
  const auto names = files.List(path);
  if (!names.ok()) return absl::IsNotFound(names.status()) ? absl::OkStatus() : removed;
  for (const std::string& name : *names)
    FL_RETURN_IF_ERROR(RemoveTree(files, absl::StrCat(path, "/", name)));
  removed = files.Remove(path);
  return absl::IsNotFound(removed) ? absl::OkStatus() : removed;
}

std::string ParentOf(std::string_view path) {
  const size_t last_letter = path.find_last_not_of('/');
  if (last_letter == std::string_view::npos || path == ".") return "";
  const size_t slash = path.rfind('/', last_letter);
  if (slash == std::string_view::npos) return path.ends_with("://") ? "" : ".";
  const std::string_view parent = path.substr(0, std::max<size_t>(slash, 1));
  return std::string(parent.ends_with(":/") ? "" : parent);
}

}  // namespace feedline::snapshot
