#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "feedline/dataset.h"
#include "feedline/security.h"
#include "loadtest/results/result.h"

namespace feedline {

// The flags of `feedline bench`, which checks their ranges. docs/load-testing.md describes each.
struct LoadTestOptions {
  std::string dispatcher_address;
  Security security;
  // A lean one, or as in ReadOptions.
  std::string transport{kRawTransport};
  int readers = 16;
  // For these two, 0 chooses.
  int connections = 0;
  int threads = 0;
  // Elements a second, or 0 for a closed loop.
  double rate = 0;

  absl::Duration warmup = absl::Seconds(1);
  // When the window begins, by the wall clock. It takes the place of `warmup`.
  std::optional<absl::Time> start_at;
  // By default 10 s, or as long as the epochs take.
  std::optional<absl::Duration> duration;
  // By default 2 s more than production_time.
  std::optional<absl::Duration> outage_after;

  // If positive, exactly these epochs are measured, with no warm-up.
  int64_t epochs = 0;
  ShardingPolicy sharding = ShardingPolicy::kOff;
  std::string job_name;

  // A dataset that is registered already. If set, the fields below do not apply.
  std::string dataset_id;
  int64_t elements = kEndlessSize;
  int64_t element_size = 8192;
  double compressibility = 0;
  bool compression = true;
  bool synthetic = false;
  absl::Duration production_time;
};

}  // namespace feedline
