#pragma once

#include <cstddef>
#include <cstdint>

// What requests about snapshots can grow. docs/snapshots.md lists these for users.
namespace feedline::limits {

// Being written through one dispatcher, or by one worker.
inline constexpr size_t kLiveSnapshots = 1000;
// Those that have ended are remembered up to this number, and the latest are listed.
inline constexpr size_t kEndedSnapshots = 1000;
inline constexpr size_t kListedEndedSnapshots = 20;
// It rides in heartbeats.
inline constexpr size_t kElementSpecBytes = size_t{1} << 20U;
// Each pass is a folder in every stream. One request may skip only so many.
inline constexpr int64_t kSnapshotPasses = 1'000'000;
inline constexpr int64_t kSkippedPasses = 1000;
inline constexpr int64_t kSnapshotLeaseSplits = 1024;
inline constexpr size_t kSnapshotErrorBytes = 3072;

}  // namespace feedline::limits
