#pragma once

#include <mutex>
#include <shared_mutex>

#include "absl/base/thread_annotations.h"

// The standard locks, described to Clang's thread-safety analysis. Mark each member that a mutex
// protects with ABSL_GUARDED_BY. absl::Mutex would need no wrapper, but ThreadSanitizer cannot see
// into the prebuilt Abseil.
namespace feedline {

// A std::mutex that the analysis knows about. Lock it with MutexLock.
class ABSL_LOCKABLE Mutex : public std::mutex {};

// Holds a Mutex for a scope. Unlock it only in the function that made it, since the analysis cannot
// follow it into another.
class ABSL_SCOPED_LOCKABLE MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : unique_lock(mutex) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;

  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { unique_lock::lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { unique_lock::unlock(); }
};

// A reader-writer lock, for a table that many threads read and that seldom changes.
class ABSL_LOCKABLE SharedMutex : public std::shared_mutex {};

// Holds a SharedMutex for a scope, together with other readers.
class ABSL_SCOPED_LOCKABLE ReadLock : std::shared_lock<std::shared_mutex> {
 public:
  explicit ReadLock(SharedMutex& mutex) ABSL_SHARED_LOCK_FUNCTION(mutex) : shared_lock(mutex) {}
  ~ReadLock() ABSL_UNLOCK_FUNCTION() = default;
};

// Holds a SharedMutex for a scope, alone.
class ABSL_SCOPED_LOCKABLE WriteLock : public std::unique_lock<std::shared_mutex> {
 public:
  explicit WriteLock(SharedMutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : unique_lock(mutex) {}
  ~WriteLock() ABSL_UNLOCK_FUNCTION() = default;

  void unlock() ABSL_UNLOCK_FUNCTION() { unique_lock::unlock(); }
};

}  // namespace feedline
