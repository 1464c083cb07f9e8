#pragma once

#include <pthread.h>

#include <set>

#include "absl/base/no_destructor.h"
#include "feedline/mutex.h"

namespace feedline {

// Calls BeforeFork() and AfterFork(in_child) on every T of this process that has been added. None
// is added or removed in between. Thread-safe.
template <typename T>
class ForkRegistry {
 public:
  static ForkRegistry& Get() {
    static absl::NoDestructor<ForkRegistry> registry;
    return *registry;
  }

  ForkRegistry() {
    pthread_atfork([] { Get().BeforeFork(); }, [] { Get().AfterFork(/*in_child=*/false); },
                   [] { Get().AfterFork(/*in_child=*/true); });
  }

  void Add(T* member) {
    MutexLock lock(mutex_);
    members_.insert(member);
  }

  void Remove(T* member) {
    MutexLock lock(mutex_);
    members_.erase(member);
  }

 private:
  // The analysis cannot follow a lock from one function to the other.
  void BeforeFork() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    mutex_.lock();
    for (T* member : members_) member->BeforeFork();
  }

  void AfterFork(bool in_child) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    for (T* member : members_) member->AfterFork(in_child);
    mutex_.unlock();
  }

  Mutex mutex_;
  std::set<T*> members_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
