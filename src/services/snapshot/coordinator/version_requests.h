#pragma once

#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "feedline/mutex.h"

namespace feedline::snapshot {

// Tells a new request for a snapshot from the retry of a request whose reply was lost, although the
// two look the same. Each distributed_save asks for the version once, on the connection that it
// then uses, and does not ask again when it retries. Thread-safe.
class VersionRequests {
 public:
  void Note(std::string peer) {
    MutexLock lock(mutex_);
    if (recent_.size() >= kRemembered) older_ = std::exchange(recent_, {});
    recent_.insert(std::move(peer));
  }

  // Whether the peer has asked for the version since the last call.
  bool Take(const std::string& peer) {
    MutexLock lock(mutex_);
    return recent_.erase(peer) + older_.erase(peer) > 0;
  }

 private:
  static constexpr size_t kRemembered = 4096;

  Mutex mutex_;
  absl::flat_hash_set<std::string> recent_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<std::string> older_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline::snapshot
