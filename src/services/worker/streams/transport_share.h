#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "feedline/memory_budget.h"
#include "feedline/mutex.h"
#include "services/common/limits.h"

namespace feedline {

// Counts the worker's memory that one connection's transport holds, and caps it at one reader's
// share. Thread-safe.
class TransportShare {
 public:
  explicit TransportShare(const std::shared_ptr<MemoryBudget>& budget)
      : most_(limits::ReaderShare(budget->limit())),
        account_(std::make_shared<MemoryBudget::Account>(budget,
                                                         MemoryBudget::Account::Use::kTransport)) {}

  bool Reserve(size_t bytes) {
    MutexLock lock(mutex_);
    if (bytes > most_ - bytes_) return false;
    std::optional<MemoryBudget::Reservation> more = account_->ReserveSpeculatively(bytes);
    if (!more.has_value()) return false;
    bytes_ += bytes;
    // The old reservation goes last, so that others never see room that is not there.
    more->Resize(bytes_);
    reservation_ = *std::move(more);
    return true;
  }

  void Release(size_t bytes) {
    MutexLock lock(mutex_);
    bytes_ -= std::min(bytes, bytes_);
    reservation_.Resize(bytes_);
  }

  bool empty() {
    MutexLock lock(mutex_);
    return bytes_ == 0;
  }

 private:
  const size_t most_;
  const std::shared_ptr<MemoryBudget::Account> account_;
  Mutex mutex_;
  MemoryBudget::Reservation reservation_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace feedline
