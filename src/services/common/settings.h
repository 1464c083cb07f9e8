#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "feedline/engine.h"

// Checks and defaults that the dispatcher's and the worker's configs share. Errors name the field.
namespace feedline {

// Collects the first fault among many checks.
class SettingsCheck {
 public:
  template <typename Config>
  void Common(const Config& config) {
    Range("port", config.port, 0, 65535);
    Range("http_port", config.http_port.value_or(0), 0, 65535);
    Range("loops", config.loops, 0, kMaxLoops);
    NotNegative("memory_limit", config.memory_limit);
    Protocol(config.protocol);
  }

  void Range(std::string_view field, int64_t value, int64_t min, int64_t max);
  void NotNegative(std::string_view field, int64_t value);
  void Fail(const absl::Status& fault) { status_.Update(fault); }

  const absl::Status& status() const { return status_; }

 private:
  static constexpr int kMaxLoops = 64;

  void Protocol(std::string_view protocol);

  absl::Status status_;
};

absl::Status LoadOpLibraries(Engine& engine, const std::vector<std::string>& paths);

absl::Duration MillisecondsOr(int64_t milliseconds, absl::Duration if_zero);

// What the container has, or else the machine.
size_t AvailableMemory();
int AvailableCpus();

// The default is half of the available memory.
size_t MemoryLimitOrDefault(int64_t bytes);

}  // namespace feedline
