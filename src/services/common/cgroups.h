#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>

namespace feedline {

// The tightest limits on this process's cgroups and on all their parents, in either version of
// cgroups. libuv's functions will not do. They ignore a parent's limit on memory, which is where
// Slurm sets it, and misread a quota of version 1.
struct CgroupLimits {
  // `root` is where /proc and the mounts are found. What cannot be read sets no limit.
  static CgroupLimits Read(const std::filesystem::path& root = "/");

  // The limit on memory. A soft limit, down to which the system reclaims memory, counts too.
  uint64_t memory_bytes = UINT64_MAX;
  double cpus = std::numeric_limits<double>::infinity();
};

}  // namespace feedline
