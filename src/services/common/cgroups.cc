#include "services/common/cgroups.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "reactor/text_file.h"

namespace feedline {
namespace {

using Path = std::filesystem::path;
using Words = std::vector<std::string>;

// A file that cannot be read has one empty line.
Words LinesOf(const Path& file) {
  return absl::StrSplit(ReadTextFile(file, SIZE_MAX).value_or(""), '\n');
}

std::string FirstLineOf(const Path& file) { return LinesOf(file).front(); }

// Nullopt for "max" and -1, which mean no limit.
std::optional<uint64_t> AsLimit(std::string_view text) {
  uint64_t value = 0;
  return absl::SimpleAtoi(text, &value) && value > 0 ? std::optional(value) : std::nullopt;
}

void ApplyQuota(std::string_view quota_text, std::string_view period_text, CgroupLimits& limits) {
  const std::optional<uint64_t> quota = AsLimit(quota_text);
  const std::optional<uint64_t> period = AsLimit(period_text);
  if (quota.has_value() && period.has_value())
    limits.cpus = std::min(limits.cpus, static_cast<double>(*quota) / static_cast<double>(*period));
}

// A cgroup has only the files of its own version and controllers.
void ApplyCgroup(const Path& folder, CgroupLimits& limits) {
  const auto apply_memory = [&limits](std::string_view text) {
    limits.memory_bytes = std::min(limits.memory_bytes, AsLimit(text).value_or(UINT64_MAX));
  };
  for (const char* file :
       {"memory.max", "memory.high", "memory.limit_in_bytes", "memory.soft_limit_in_bytes"})
    apply_memory(FirstLineOf(folder / file));
  // In version 1, this covers the parents that a container cannot see.
  for (std::string_view line : LinesOf(folder / "memory.stat")) {
    if (absl::ConsumePrefix(&line, "hierarchical_memory_limit ")) apply_memory(line);
  }
  if (const Words max = absl::StrSplit(FirstLineOf(folder / "cpu.max"), ' '); max.size() == 2)
    ApplyQuota(max[0], max[1], limits);
  ApplyQuota(FirstLineOf(folder / "cpu.cfs_quota_us"), FirstLineOf(folder / "cpu.cfs_period_us"),
             limits);
}

// A line of /proc/self/mountinfo that shows a hierarchy of cgroups, or a part of one.
struct CgroupMount {
  // `controllers` is as in /proc/self/cgroup: empty for version 2.
  bool Shows(std::string_view controllers) const {
    if (controllers.empty()) return unified;
    const Words wanted = absl::StrSplit(controllers, ',');
    return std::ranges::count(options, wanted.front()) > 0;
  }

  Path top;
  Path mounted_at;
  bool unified = false;
  Words options;
};

std::vector<CgroupMount> CgroupMounts(const Path& root) {
  const auto unescaped = [](std::string_view path) {
    return absl::StrReplaceAll(path, {{"\\040", " "}, {"\\134", "\\"}});
  };
  std::vector<CgroupMount> mounts;
  for (const std::string& line : LinesOf(root / "proc/self/mountinfo")) {
    // ID PARENT DEVICE TOP MOUNTED_AT ... - TYPE SOURCE OPTIONS
    const Words words = absl::StrSplit(line, ' ');
    if (words.size() < 10 || !words[words.size() - 3].starts_with("cgroup")) continue;
    mounts.push_back({unescaped(words[3]), unescaped(words[4]),
                      words[words.size() - 3] == "cgroup2", absl::StrSplit(words.back(), ',')});
  }
  return mounts;
}

}  // namespace

CgroupLimits CgroupLimits::Read(const Path& root) {
  CgroupLimits limits;
  const std::vector<CgroupMount> mounts = CgroupMounts(root);
  for (const std::string& line : LinesOf(root / "proc/self/cgroup")) {
    // ID:CONTROLLERS:PATH
    const Words words = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (words.size() != 3) continue;
    for (const CgroupMount& mount : mounts) {
      const Path below = Path(words[2]).lexically_relative(mount.top);
      if (!mount.Shows(words[1]) || below.empty() || *below.begin() == "..") continue;
      Path folder = root / mount.mounted_at.relative_path();
      ApplyCgroup(folder, limits);
      for (const Path& step : below) ApplyCgroup(folder /= step, limits);
    }
  }
  return limits;
}

}  // namespace feedline
