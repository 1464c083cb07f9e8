#pragma once

#include <mutex>
#include <shared_mutex>

#include "absl/base/thread_annotations.h"

// The standard locks, described to Clang's thread-safety analysis. Mark each member that a mutex
// protects with ABSL_GUARDED_BY. absl::Mutex would need no wrapper, but ThreadSanitizer cannot see
// into the prebuilt Abseil.
namespace feedline {

class ABSL_LOCKABLE Mutex : public std::mutex {};

// A function that lets go of its caller's lock takes `MutexLock& lock ABSL_UNLOCK_FUNCTION(mutex)`.
class ABSL_SCOPED_LOCKABLE MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : unique_lock(mutex) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { unique_lock::lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { unique_lock::unlock(); }
};

}  // namespace feedline
