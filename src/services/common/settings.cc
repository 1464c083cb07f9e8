#include "services/common/settings.h"

#include <sched.h>
#include <uv.h>

#include <algorithm>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "services/common/cgroups.h"

namespace feedline {

void SettingsCheck::Range(std::string_view field, int64_t value, int64_t min, int64_t max) {
  if (value >= min && value <= max) return;
  Fail(absl::InvalidArgumentError(
      absl::StrCat(field, " is ", value, ", but must be from ", min, " to ", max, ".")));
}

void SettingsCheck::NotNegative(std::string_view field, int64_t value) {
  if (value >= 0) return;
  Fail(absl::InvalidArgumentError(
      absl::StrCat(field, " is ", value, ", but must be positive, or 0 for the default.")));
}

void SettingsCheck::Protocol(std::string_view protocol) {
  if (protocol.empty() || protocol == "grpc") return;
  Fail(absl::NotFoundError(absl::StrCat("No credentials factory for protocol '", protocol,
                                        "'. The only protocol is 'grpc'.")));
}

absl::Status LoadOpLibraries(Engine& engine, const std::vector<std::string>& paths) {
  for (const std::string& path : paths) {
    // The loader would search its own folders for a bare name, and not the current one.
    const absl::Status status =
        engine.LoadOpLibrary(absl::StrContains(path, '/') ? path : "./" + path);
    if (status.ok()) continue;
    return {status.code(),
            absl::StrCat("Cannot load op_library '", path, "': ", status.message(),
                         ". It must be a shared library built for this TensorFlow.")};
  }
  return absl::OkStatus();
}

absl::Duration MillisecondsOr(int64_t milliseconds, absl::Duration if_zero) {
  return milliseconds == 0 ? if_zero : absl::Milliseconds(milliseconds);
}

size_t AvailableMemory() {
  return std::min(uv_get_total_memory(), CgroupLimits::Read().memory_bytes);
}

int AvailableCpus() {
  cpu_set_t allowed;
  const double cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(static_cast<int>(std::min(cores, CgroupLimits::Read().cpus)), 1);
}

size_t MemoryLimitOrDefault(int64_t bytes) { return bytes > 0 ? bytes : AvailableMemory() / 2; }

}  // namespace feedline
