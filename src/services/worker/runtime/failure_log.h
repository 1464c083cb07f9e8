#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

#include "absl/status/status.h"
#include "feedline/mutex.h"
#include "feedline/wire/dispatcher.pb.h"
#include "services/common/limits.h"
#include "services/common/text.h"

namespace feedline {

// Keeps each epoch's first error for the heartbeats, since its task may be gone before the next.
// Thread-safe.
class FailureLog {
 public:
  void Add(int64_t epoch_id, const absl::Status& error) {
    MutexLock lock(mutex_);
    const auto is_known = [epoch_id](const Failure& one) { return one.iteration_id() == epoch_id; };
    if (std::ranges::any_of(entries_, is_known)) return;
    if (entries_.size() == limits::kReportedFailures) entries_.pop_front();
    Failure& failure = entries_.emplace_back();
    failure.set_sequence(++sequence_);
    failure.set_iteration_id(epoch_id);
    failure.set_error(Printable(error.ToString(), limits::kWarningBytes));
  }

  // Adds those that the dispatcher may not have heard.
  void Describe(wire::WorkerHeartbeatRequest& request) const {
    MutexLock lock(mutex_);
    for (const Failure& failure : entries_) {
      if (failure.sequence() > heard_) *request.add_failures() = failure;
    }
  }

  // The dispatcher has answered a heartbeat that had the failure with this sequence.
  void OnHeard(int64_t sequence) {
    MutexLock lock(mutex_);
    heard_ = std::max(heard_, sequence);
  }

 private:
  using Failure = wire::WorkerHeartbeatRequest::Failure;

  mutable Mutex mutex_;
  std::deque<Failure> entries_ ABSL_GUARDED_BY(mutex_);
  int64_t sequence_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t heard_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline
