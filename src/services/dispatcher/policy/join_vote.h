#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"

namespace feedline {

// Finds a round from which all consumers of a coordinated read can use some new tasks.
//
// The dispatcher proposes a round. A consumer that has not reached that round stops before it, and
// says so in its next heartbeat. If a consumer is already past it, the dispatcher proposes a later
// round. The earlier votes still hold then, because a consumer that has stopped goes on only up to
// the round that is proposed.
class JoinVote {
 public:
  // Rounds are at most this, so that sums cannot overflow.
  static constexpr int64_t kMaxRound = int64_t{1} << 62U;

  // Consumers vote again after a restart, but the proposal must never fall.
  explicit JoinVote(int64_t round = 0, int64_t floor = 0) : round_(round), floor_(floor) {}

  // The vote after this one. It proposes higher rounds, so that a delayed heartbeat cannot count in
  // it.
  JoinVote Next() const {
    return JoinVote(std::min(round_ + 1, kMaxRound), std::min(round_ + 1, kMaxRound));
  }
  int64_t floor() const { return floor_; }

  // The round to propose, and to start at once enough consumers are ready.
  int64_t round() const { return round_; }
  size_t ready() const { return ready_.size(); }

  void Count(int64_t client_id, int64_t current_round, std::optional<int64_t> blocked_round) {
    const bool stops_in_time =
        blocked_round.has_value() && std::max(current_round, floor_) <= *blocked_round;
    if (stops_in_time) {
      ready_.insert(client_id);
      round_ = std::max(round_, *blocked_round);
    } else if (current_round >= round_) {
      // Propose only a few rounds ahead, because a consumer that has no other task advances just
      // one round with each heartbeat.
      round_ = std::min(current_round + lead_, kMaxRound);
      lead_ = std::min(2 * lead_, kMaxLead);
    }
  }

  // True once, when the vote has been open for much longer than heartbeats explain.
  bool JustBecameOverdue(absl::Time now) {
    opened_ = std::min(opened_, now);
    return now - opened_ >= kOverdue && !std::exchange(overdue_, true);
  }

  void Forget(int64_t client_id) { ready_.erase(client_id); }

 private:
  static constexpr int64_t kMaxLead = 1 << 20;
  static constexpr absl::Duration kOverdue = absl::Seconds(10);

  int64_t round_;
  int64_t floor_;
  int64_t lead_ = 2;
  absl::flat_hash_set<int64_t> ready_;
  absl::Time opened_ = absl::InfiniteFuture();
  bool overdue_ = false;
};

}  // namespace feedline
