#include "services/snapshot/format/snapshot_folder.h"

#include <google/protobuf/text_format.h>

#include <utility>

#include "feedline/rpc_client.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/common/text.h"

namespace feedline::snapshot {
namespace {

// Makes the folders above `path`, and then `path`, which must be new.
absl::Status MakeFolderAndParents(Files& files, const std::string& path) {
  const std::string parent = ParentOf(path);
  if (parent.empty()) return files.MakeFolder(path);
  if (!files.Exists(parent).value_or(true)) {
    const absl::Status made = MakeFolderAndParents(files, parent);
    if (!absl::IsAlreadyExists(made)) FL_RETURN_IF_ERROR(made);
  }
  FL_RETURN_IF_ERROR(files.MakeFolder(path));
  // A parent may allow writing and not reading.
  files.SyncFolder(parent).IgnoreError();
  return absl::OkStatus();
}

absl::Status PublishText(Files& files, const std::string& path,
                         const google::protobuf::Message& message) {
  std::string text;
  std::ignore = google::protobuf::TextFormat::PrintToString(message, &text);
  return Publish(files, path, text, Durability::kSynced);
}

absl::StatusOr<std::string> ReadPart(Files& files, const std::string& path) {
  absl::StatusOr<std::string> bytes = files.Read(path);
  return absl::IsNotFound(bytes.status()) ? absl::NotFoundError(path + " is missing.") : bytes;
}

absl::Status FillFolder(Files& files, const Layout& layout, const wire::SnapshotRequest& request) {
  FL_RETURN_IF_ERROR(files.MakeFolder(layout.Chunks()));
  FL_RETURN_IF_ERROR(files.MakeFolder(layout.Streams()));
  // First, since a reader that finds only the element spec takes this for a local snapshot.
  FL_RETURN_IF_ERROR(PublishText(files, layout.Metadata(), request.metadata()));
  FL_RETURN_IF_ERROR(
      Publish(files, layout.ElementSpec(), request.metadata().element_spec(), Durability::kSynced));
  return Publish(files, layout.Graph(), request.dataset().SerializeAsString(), Durability::kSynced);
}

}  // namespace

absl::StatusOr<bool> IsHalfMade(Files& files, const Layout& layout) {
  FL_ASSIGN_OR_RETURN(const auto names, ListPublished(files, layout.base));
  for (const std::string& name : names) {
    const std::string path = absl::StrCat(layout.base, "/", name);
    if (path == layout.Chunks() || path == layout.Streams()) {
      FL_ASSIGN_OR_RETURN(const auto inside, files.List(path));
      if (!inside.empty()) return false;
    } else if (path != layout.Metadata() && path != layout.ElementSpec() &&
               path != layout.Graph() && path != layout.Scratch() && path != layout.Units()) {
      return false;
    }
  }
  return true;
}

absl::Status CreateSnapshot(Files& files, const Layout& layout,
                            const wire::SnapshotRequest& request) {
  const absl::Status made = MakeFolderAndParents(files, layout.base);
  FL_RETURN_IF_ERROR(absl::IsAlreadyExists(made) ? AlreadyOnDisk(layout.base) : made);
  absl::Status filled = FillFolder(files, layout, request);
  if (!filled.ok()) RemoveTree(files, layout.base).IgnoreError();
  return filled;
}

absl::StatusOr<wire::SnapshotMetadata> ReadMetadata(Files& files, const Layout& layout) {
  FL_ASSIGN_OR_RETURN(const std::string text, ReadPart(files, layout.Metadata()));
  wire::SnapshotMetadata metadata;
  if (!google::protobuf::TextFormat::ParseFromString(text, &metadata))
    return Damaged("Can't parse " + layout.Metadata());
  return metadata;
}

absl::StatusOr<std::string> ReadGraph(Files& files, const Layout& layout) {
  FL_ASSIGN_OR_RETURN(const std::string bytes, ReadPart(files, layout.Graph()));
  wire::DatasetDef dataset;
  if (!dataset.ParseFromString(bytes) || dataset.graph().empty())
    return Damaged("Can't parse " + layout.Graph());
  return std::move(*dataset.mutable_graph());
}

absl::StatusOr<std::optional<absl::Status>> ReadOutcome(Files& files, const Layout& layout) {
  using Outcome = std::optional<absl::Status>;
  // In the order in which readers look.
  const absl::StatusOr<std::string> text = files.Read(layout.Error());
  if (text.ok()) {
    wire::SnapshotError error;
    const bool parsed = google::protobuf::TextFormat::ParseFromString(*text, &error);
    return Outcome(parsed && error.code() != wire::SnapshotError::OK ? FromSnapshotError(error)
                                                                     : absl::UnknownError(*text));
  }
  if (!absl::IsNotFound(text.status())) return text.status();
  FL_ASSIGN_OR_RETURN(const bool done, files.Exists(layout.Done()));
  return done ? Outcome(absl::OkStatus()) : Outcome();
}

absl::StatusOr<Tally> TallySnapshot(Files& files, const Layout& layout) {
  FL_ASSIGN_OR_RETURN(const auto tallies, TallyChunks(files, layout));
  Tally total;
  for (const auto& [stream, tally] : tallies) total.Add(tally);
  return total;
}

absl::Status RemoveLogs(Files& files, const Layout& layout) {
  FL_RETURN_IF_ERROR(RemoveTree(files, layout.Units()));
  return RemoveTree(files, layout.Scratch());
}

absl::StatusOr<Tally> MarkSnapshotDone(Files& files, const Layout& layout) {
  FL_ASSIGN_OR_RETURN(const Tally total, TallySnapshot(files, layout));
  FL_RETURN_IF_ERROR(Publish(files, layout.Done(), "", Durability::kSynced));
  RemoveLogs(files, layout).IgnoreError();
  return total;
}

absl::Status MarkSnapshotFailed(Files& files, const Layout& layout, const absl::Status& failure,
                                const wire::SnapshotMetadata& metadata) {
  FL_ASSIGN_OR_RETURN(const bool exists, files.Exists(layout.base));
  if (!exists) FL_RETURN_IF_ERROR(MakeFolderAndParents(files, layout.base));
  // These go first, since the disk may be full.
  RemoveLogs(files, layout).IgnoreError();
  for (const int64_t stream :
       ListNumbered(files, layout.Streams(), "stream").value_or(std::vector<int64_t>())) {
    RemoveTree(files, layout.Checkpoints(stream)).IgnoreError();
  }
  FL_RETURN_IF_ERROR(PublishText(files, layout.Error(), ToSnapshotError(failure)));
  // Readers look for ERROR only once they have read the metadata.
  return ReadMetadata(files, layout).ok() ? absl::OkStatus()
                                          : PublishText(files, layout.Metadata(), metadata);
}

absl::Status AlreadyOnDisk(std::string_view path) {
  return absl::AlreadyExistsError(absl::StrCat(
      "The snapshot's path, ", path,
      ", already exists. Choose another, delete it, or carry on with the snapshot in it by "
      "feedline.save(..., resume=True)."));
}

std::string AsShortText(std::string_view message) {
  return Printable(message, limits::kSnapshotErrorBytes);
}

wire::SnapshotError ToSnapshotError(const absl::Status& status) {
  wire::SnapshotError error;
  // A reader would retry the first kind for ever, and take the second for the end of the data.
  const bool misleads = IsRetryable(status) || absl::IsOutOfRange(status);
  error.set_code(misleads ? wire::SnapshotError::FAILED_PRECONDITION
                          : static_cast<wire::SnapshotError::Code>(status.code()));
  error.set_message(AsShortText(status.message()));
  return error;
}

absl::Status FromSnapshotError(const wire::SnapshotError& error) {
  const auto code = wire::SnapshotError::Code_IsValid(error.code())
                        ? static_cast<absl::StatusCode>(error.code())
                        : absl::StatusCode::kUnknown;
  return {code, AsShortText(error.message())};
}

}  // namespace feedline::snapshot
