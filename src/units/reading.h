#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "feedline/wire/units.pb.h"

// What follows from the way in which Feedline's readers say that they read an epoch.
namespace feedline {

inline constexpr int64_t kMostRanks = 100'000;
inline constexpr int64_t kMostLanes = 1024;

inline bool UsesLanes(const wire::Reading& reading) {
  return reading.world_size() > 1 || reading.ordered();
}

// Such a reader takes elements first come, and builds its state from the tasks' news.
inline bool IsAlone(const wire::Reading& reading) {
  return reading.world_size() == 1 && !reading.ordered();
}

// Otherwise splits will do, where there are TensorFlow's workers.
inline bool NeedsUnits(const wire::Reading& reading) {
  return UsesLanes(reading) || reading.has_seed() || reading.has_state_checksum();
}

absl::Status CheckReading(const wire::Reading& reading);

// For a reader that has joined an epoch which began with other terms than its own.
absl::Status CheckSameReading(const wire::Reading& own, const wire::Reading& epoch);

// Whether a state that was saved under one plan names the same records under another.
absl::Status CheckSamePlan(const wire::UnitPlan& saved, const wire::UnitPlan& present);

absl::Status NeedsDynamicShardingError();
absl::Status OtherDatasetError();
absl::Status DamagedStateError();

}  // namespace feedline
