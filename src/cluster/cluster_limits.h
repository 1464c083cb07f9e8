#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/time/time.h"

// The sizes of a cluster spec and of the rendezvous. docs/limits.md lists them for users.
namespace feedline::limits {

inline constexpr size_t kClusterJobs = 256;
inline constexpr int64_t kClusterJobTasks = 100'000;
// Over all jobs, counting each index below one that has registered.
inline constexpr size_t kClusterTasks = 1'000'000;
// A job's name, or a host.
inline constexpr size_t kClusterNameBytes = 255;
inline constexpr size_t kClusterFileBytes = size_t{64} << 20U;
// The most different queries that may be waiting. Calls that ask for the same thing count as one.
// Every registration has to look at all of them.
inline constexpr size_t kClusterQueries = 1024;
inline constexpr absl::Duration kClusterWait = absl::Minutes(10);

}  // namespace feedline::limits
