#pragma once

#include <cstddef>
#include <deque>
#include <string>
#include <utility>

#include "absl/container/node_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "services/common/limits.h"
#include "services/dispatcher/effects/control.h"

namespace feedline {

// Holds the requests that the state cannot answer until it knows whether a job's readers are alive.
// It tries them again every few milliseconds. Used only on the control loop.
class WaitingRoom {
 public:
  explicit WaitingRoom(Control& control) : control_(control) {}

  // `decide` maps the time waited so far to an absl::StatusOr, which is ABORTED until
  // there is an answer. `then` takes the call and that answer.
  template <typename AnyCall, typename Decide, typename Then>
  void Ask(const std::string& job, AnyCall call, Decide decide, Then then) {
    Attempt attempt = [this, call = std::move(call), decide = std::move(decide),
                       then = std::move(then), asked_at = control_.Now()](bool may_wait) mutable {
      // Its trainer may be gone, and must not begin a run.
      if (call.cancelled()) return true;
      auto answer = decide(control_.Now() - asked_at);
      if (may_wait && absl::IsAborted(answer.status())) return false;
      then(std::move(call), std::move(answer));
      return true;
    };
    if (attempt(/*may_wait=*/size_ < limits::kParkedCalls)) return;
    ++size_;
    Queue& queue = queues_[job];
    queue.attempts.push_back(std::move(attempt));
    if (queue.attempts.size() == 1) TryLater(job);
  }

  // Cancels the waiting calls.
  void Clear() { queues_.clear(); }

 private:
  static constexpr absl::Duration kPause = absl::Milliseconds(20);

  // Returns whether the call has been dealt with.
  using Attempt = absl::AnyInvocable<bool(bool may_wait)>;
  struct Queue {
    std::deque<Attempt> attempts;
    EventLoop::Timer timer;
  };

  // What keeps the oldest request waiting keeps the others too, so they are not tried.
  void TryLater(const std::string& job) {
    queues_.at(job).timer = control_.loop().StartTimer(kPause, [this, job] {
      std::deque<Attempt>& attempts = queues_.at(job).attempts;
      while (control_.why_not_serve().ok() && !attempts.empty() && attempts.front()(true)) {
        attempts.pop_front();
        --size_;
      }
      attempts.empty() ? void(queues_.erase(job)) : TryLater(job);
      control_.apply_effects();
    });
  }

  Control& control_;
  absl::node_hash_map<std::string, Queue> queues_;
  size_t size_ = 0;
};

}  // namespace feedline
