#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "feedline/wire/snapshot.pb.h"
#include "services/snapshot/format/layout.h"

// The files at the top of a snapshot's folder. Whatever takes Files blocks.
namespace feedline::snapshot {

// Whether the folder holds no more than an interrupted CreateSnapshot leaves.
absl::StatusOr<bool> IsHalfMade(Files& files, const Layout& layout);

// ALREADY_EXISTS if the path does. After any other failure it tries to leave nothing.
absl::Status CreateSnapshot(Files& files, const Layout& layout,
                            const wire::SnapshotRequest& request);

absl::StatusOr<wire::SnapshotMetadata> ReadMetadata(Files& files, const Layout& layout);
absl::StatusOr<std::string> ReadGraph(Files& files, const Layout& layout);

// What DONE or ERROR says, or nullopt if there is neither.
absl::StatusOr<std::optional<absl::Status>> ReadOutcome(Files& files, const Layout& layout);

// All streams' chunks together.
absl::StatusOr<Tally> TallySnapshot(Files& files, const Layout& layout);

// Removes the dispatcher's account of splits or units.
absl::Status RemoveLogs(Files& files, const Layout& layout);

// Checks the chunks, and writes DONE.
absl::StatusOr<Tally> MarkSnapshotDone(Files& files, const Layout& layout);

// Writes ERROR. If the folder is gone, it puts back enough for waiting readers to find that.
absl::Status MarkSnapshotFailed(Files& files, const Layout& layout, const absl::Status& failure,
                                const wire::SnapshotMetadata& metadata);

absl::Status AlreadyOnDisk(std::string_view path);

// Short enough for a heartbeat, and valid UTF-8, though a pipeline's error may quote any bytes.
std::string AsShortText(std::string_view message);

wire::SnapshotError ToSnapshotError(const absl::Status& status);
absl::Status FromSnapshotError(const wire::SnapshotError& error);

}  // namespace feedline::snapshot
