#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "feedline/event_loop.h"
#include "feedline/mutex.h"
#include "services/resources/resource_tracker.h"

namespace feedline {

// An amount of resources: either what a worker has, or what a task needs.
struct Capacity {
  uint64_t memory_bytes = 0;
  // The part of the memory that is for cross-trainer caches.
  uint64_t cache_bytes = 0;
  uint64_t millicores = 0;
};

// Lets a worker's tasks start only if they fit its resources. Waiting tasks are considered in the
// order of their ids, and each starts as soon as it fits.
//
// One trainer may read several jobs together, and the worker cannot tell which. So a task that
// holds room may be waiting for its trainer, while that trainer waits for a task that has no room.
// To avoid that deadlock, the room of a task that has stopped making progress counts as free, even
// though the worker then goes over its totals.
//
// Thread-safe; nothing here blocks. Create it with std::make_shared.
class Admission : public std::enable_shared_from_this<Admission> {
 public:
  using Id = uint64_t;

  static constexpr absl::Duration kReviewInterval = absl::Milliseconds(250);

  struct Claim {
    Capacity needs;
    // Returns whether the task has stopped making progress. It is called under a lock, while this
    // task holds room and another is waiting.
    std::function<bool()> stands_still;
    // Runs on the loop, if the task had to wait.
    std::function<void()> on_admitted;
  };

  // `loop` must outlive the calls to this object.
  Admission(Capacity totals, EventLoop& loop);

  Id NewId() { return next_id_++; }

  // Returns whether the task is admitted, and otherwise lets it wait. Asking again changes
  // nothing. RESOURCE_EXHAUSTED if it can never fit.
  absl::StatusOr<bool> Request(Id id, Claim claim);

  // Admits a waiting task, whether or not it fits.
  void Waive(Id id);

  // Ends its reservation or its wait, if it has either.
  void Release(Id id);

  // What a waiting task lacks, with the numbers. Empty for any other.
  std::string Shortage(Id id);

  const Capacity& totals() const { return totals_; }
  Capacity reserved();
  size_t waiting() const;

 private:
  struct Entry {
    Claim claim;
    Allocation allocation;
    bool waived = false;
  };

  void Recount() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string Describe(const Capacity& needs, const Capacity& reserved) const;
  void ReviewSoon() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void Review(bool periodic);

  const Capacity totals_;
  EventLoop& loop_;
  std::atomic<Id> next_id_ = 0;

  mutable Mutex mutex_;
  ResourceTracker tracker_ ABSL_GUARDED_BY(mutex_);
  // Whether the tracker may still count tasks that have gone. It is recounted only when needed,
  // since recounting at each release would take time in proportion to the square of the number of
  // tasks.
  bool stale_ ABSL_GUARDED_BY(mutex_) = false;
  std::map<Id, Entry> admitted_ ABSL_GUARDED_BY(mutex_);
  std::map<Id, Entry> waiting_ ABSL_GUARDED_BY(mutex_);
  bool review_is_posted_ ABSL_GUARDED_BY(mutex_) = false;
  bool timer_runs_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace feedline
