#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"

namespace feedline {

// Follows which of Feedline's trainers are running, by the Attend calls that they keep open.
// A state machine with no I/O, clock or lock.
class TrainerTable {
 public:
  // How long a running trainer may take to call again. The first limit applies after its call
  // broke. The second applies after the dispatcher answered the call, or restarted.
  static constexpr absl::Duration kAfterBreak = absl::Seconds(2);
  static constexpr absl::Duration kAfterRollCall = absl::Seconds(10);

  struct Presence {
    size_t open_calls = 0;
    absl::Time last_call = absl::InfinitePast();
    // If the trainer has no call open, it counts as gone from this time on.
    absl::Time expected_until = absl::InfinitePast();

    absl::Time gone_since() const {
      return open_calls > 0 ? absl::InfiniteFuture() : expected_until;
    }
  };

  void OnCallOpened(uint64_t trainer, absl::Time now) {
    Presence& presence = trainers_[trainer];
    ++presence.open_calls;
    presence.last_call = now;
    presence.expected_until = absl::InfinitePast();
  }

  void OnCallEnded(uint64_t trainer, absl::Time expected_until) {
    --trainers_.at(trainer).open_calls;
    Expect(trainer, expected_until);
  }

  void Expect(uint64_t trainer, absl::Time until) {
    absl::Time& expected_until = trainers_[trainer].expected_until;
    expected_until = std::max(expected_until, until);
  }

  Presence Of(uint64_t trainer) const {
    const auto found = trainers_.find(trainer);
    return found == trainers_.end() ? Presence() : found->second;
  }

  void ForgetGoneBefore(absl::Time cutoff) {
    absl::erase_if(trainers_,
                   [cutoff](const auto& entry) { return entry.second.gone_since() < cutoff; });
  }

 private:
  absl::flat_hash_map<uint64_t, Presence> trainers_;
};

}  // namespace feedline
