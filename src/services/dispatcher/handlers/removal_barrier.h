#pragma once

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "feedline/event_loop.h"
#include "feedline/service.h"
#include "services/dispatcher/effects/control.h"

namespace feedline {

// Answers MaybeRemoveTask. A coordinated task leaves only when all its consumers have failed to
// reach it in the same round, so that they stay in step. Until then their calls are parked. Used
// only on the control loop.
class RemovalBarrier {
 public:
  using RemovalCall = Call<wire::MaybeRemoveTaskResponse>;

  // After this, a consumer goes back to trying the worker.
  static constexpr absl::Duration kPatience = absl::Seconds(10);

  // How long to go on waiting when some consumers want to drop a dead worker and others say
  // nothing.
  static constexpr absl::Duration kLongestDisagreement = absl::Minutes(10);

  explicit RemovalBarrier(Control& control) : control_(control) {}

  void Arrive(const wire::MaybeRemoveTaskRequest& request, RemovalCall call);

  // Cancels the parked calls.
  void Clear() { open_votes_.clear(); }

 private:
  struct Waiter {
    RemovalCall call;
    EventLoop::Timer timeout;
  };

  struct OpenVote {
    int64_t round = 0;
    absl::flat_hash_map<int64_t, Waiter> by_consumer;
  };

  // The votes on a task since its worker was presumed dead. Such a worker serves no more rounds,
  // so these are final.
  struct LastVotes {
    absl::Time since;
    // For each consumer, the first round whose outcome it lacks, and whether the round before that
    // was a skip.
    absl::flat_hash_map<int64_t, std::pair<int64_t, bool>> by_consumer;
    absl::Status failure;
  };

  // Returns whether the consumers can all drop the task now, though their rounds differ, or an
  // error if they never can.
  absl::StatusOr<bool> CountLastVote(const wire::MaybeRemoveTaskRequest& request,
                                     const EpochTable::Task& task);
  void Answer(RemovalCall call, bool removed);
  void ReleaseAll(int64_t task_id, bool removed);
  void GiveUp(int64_t task_id, int64_t consumer);

  Control& control_;
  // By task. None is empty.
  absl::flat_hash_map<int64_t, OpenVote> open_votes_;
  // By task.
  absl::flat_hash_map<int64_t, LastVotes> last_votes_;
};

}  // namespace feedline
