#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "feedline/wire/units.pb.h"

// Functions of a Reading, in which one of Feedline's readers says how it reads an epoch: its ranks,
// order, seed and state.
namespace feedline {

inline constexpr int64_t kMostRanks = 100'000;
inline constexpr int64_t kMostLanes = 1024;

inline bool UsesLanes(const wire::Reading& reading) {
  return reading.world_size() > 1 || reading.ordered();
}

// Whether the reader has the epoch to itself, with no fixed order. Such a reader takes elements
// first come, and builds its state from the tasks' news.
inline bool IsAlone(const wire::Reading& reading) {
  return reading.world_size() == 1 && !reading.ordered();
}

// Whether the reading needs units. If it does not, the epoch may run on splits when there are
// TensorFlow's workers.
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
