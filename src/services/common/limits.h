#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

// The limit on every table that requests can grow. docs/limits.md lists them for users.
namespace feedline::limits {

// Dataset ids, job names, and a worker's address, tags and transfer servers together.
inline constexpr size_t kNameBytes = size_t{16} << 10U;
inline constexpr size_t kWorkers = 100'000;
inline constexpr size_t kJobs = 1'000'000;
// The most named jobs that are remembered with no epoch in memory. Beyond that, those that have
// been unused for longest are forgotten.
inline constexpr size_t kRestingJobs = 1000;
inline constexpr size_t kEpochs = 100'000;
inline constexpr size_t kClients = 1'000'000;
inline constexpr size_t kTasks = 10'000'000;
inline constexpr size_t kTasksPerWorker = kEpochs;
// Each event may send this many bytes of graphs inside TaskDefs. Workers fetch any further graphs
// themselves.
inline constexpr size_t kInlineGraphBytes = size_t{1} << 20U;
// The largest id, chosen so that ids survive a trip through JSON.
inline constexpr int64_t kLargestId = int64_t{1} << 53U;
// Stock workers cut task ids to 32 bits when they report them.
inline constexpr int64_t kLargestTaskId = INT32_MAX;
inline constexpr int64_t kSplitSources = 100'000;
// Consumers of one coordinated read, and trainers of one cache.
inline constexpr int64_t kConsumers = 100'000;
// Calls waiting on one task, one source of splits, one epoch's start, the dispatcher's loop or
// its journal.
inline constexpr size_t kParkedCalls = 100'000;
// How many deleted tasks a worker remembers, to tell late readers that they ended.
inline constexpr size_t kRememberedTasks = 100'000;
// What a worker's report and a status list. Their totals count everything.
inline constexpr int kReportedTasks = 10'000;
inline constexpr size_t kReportBytes = size_t{8} << 20U;
inline constexpr int kListedWorkers = 10'000;
inline constexpr size_t kListedJobs = 1000;
inline constexpr size_t kBottleneckBytes = 1000;
// What a dispatcher remembers for its status. A group of warnings keeps a few of its texts.
inline constexpr size_t kEndedEpochs = 100;
inline constexpr size_t kWarningGroups = 100;
inline constexpr int kEarlierWarnings = 10;
inline constexpr size_t kWarningBytes = 1000;
// The pipelines' errors in one heartbeat.
inline constexpr size_t kReportedFailures = 100;
// Datasets, or jobs, in one answer of the catalog.
inline constexpr int kCatalogEntries = 100'000;
// Open health watches, and requests waiting for one status.
inline constexpr size_t kWatchers = 10'000;

// One dispatcher or worker writes at most this many snapshots at once. See docs/limits.md.
inline constexpr size_t kLiveSnapshots = 1000;
// Those that have ended are remembered up to this number, and the latest are listed.
inline constexpr size_t kEndedSnapshots = 1000;
inline constexpr size_t kListedEndedSnapshots = 20;
// The largest element spec of a snapshot, which is small because it travels in heartbeats.
inline constexpr size_t kElementSpecBytes = size_t{1} << 20U;
// Each pass over a source is a folder in every stream. One request may skip only so many.
inline constexpr int64_t kSnapshotPasses = 1'000'000;
inline constexpr int64_t kSkippedPasses = 1000;
inline constexpr size_t kSnapshotErrorBytes = 3072;

// The most of a worker's memory that one reader's window may take. The reader's transport may take
// as much again.
inline size_t ReaderShare(size_t memory_limit) {
  return std::clamp<size_t>(memory_limit / 8, 1, size_t{512} << 20U);
}

// Returns the error for one more entry in a full table that frees up by itself. Clients retry its
// code.
inline absl::Status Busy(size_t limit, std::string_view things) {
  return absl::UnavailableError(absl::StrCat("The server is at its limit of ", limit, " ", things,
                                             ". Try again when some have ended."));
}

inline absl::Status CheckName(std::string_view what, size_t bytes) {
  if (bytes <= kNameBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " takes ", bytes, " bytes. Shorten it to at most ", kNameBytes, "."));
}

}  // namespace feedline::limits
