#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "feedline/mutex.h"
#include "feedline/wire/stream.pb.h"
#include "transfer/transports/fork_registry.h"
#include "transfer/transports/shared_region.h"

namespace feedline::shm {

// The reader's view of a region of shared memory, from which it lends payloads to the trainer. It
// lives for as long as any of those payloads. Thread-safe. Create it with std::make_shared.
//
// Payloads survive a fork as ordinary memory does. Just before a fork, they are copied to a private
// twin of the region, and the child maps that twin in the region's place. The parent's mapping
// never changes, so reading causes no page faults. The parent keeps the twin up to date for later
// forks, so that all its children share one copy.
class Loans : public std::enable_shared_from_this<Loans> {
 public:
  explicit Loans(Region region);
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;
  ~Loans();

  absl::StatusOr<absl::Cord> Lend(const wire::SharedBlock& block);

  // A ReleasedBlocks with what has come back since the last call.
  std::string TakeReleased();

  size_t lent_bytes();

  // From now on, a payload that is kept holds only its own pages.
  void Disconnect();

 private:
  friend class ForkRegistry<Loans>;

  struct Loan {
    size_t size = 0;
    bool in_twin = false;
  };

  size_t region_bytes() const { return region_.get_deleter().bytes; }
  void Return(size_t offset);

  // A fork holds the lock from beginning to end.
  void BeforeFork() ABSL_NO_THREAD_SAFETY_ANALYSIS;
  void AfterFork(bool in_child) ABSL_NO_THREAD_SAFETY_ANALYSIS;

  void Discard(size_t offset, size_t size) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void UpdateTwin() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void BecomeTwin() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Region region_;
  Mutex mutex_;
  // By offset.
  std::map<size_t, Loan> lent_ ABSL_GUARDED_BY(mutex_);
  size_t lent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  wire::ReleasedBlocks released_ ABSL_GUARDED_BY(mutex_);
  bool connected_ ABSL_GUARDED_BY(mutex_) = true;
  // False in a forked child.
  bool shared_ ABSL_GUARDED_BY(mutex_) = true;
  // Null until a fork finds something lent.
  Region twin_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline::shm
