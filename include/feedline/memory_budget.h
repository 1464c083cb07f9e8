#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "feedline/callback.h"
#include "feedline/mutex.h"

namespace feedline {

// Shares one limit in bytes among many streams, so that none can starve another. Thread-safe.
//
// Work that is done ahead of need may fill half of the limit. Work that somebody is waiting for may
// fill all of it, and an account that holds nothing may always reserve once for such work, whatever
// the size. Transports may fill a quarter, which does not come out of the first half.
class MemoryBudget {
 public:
  class Account;
  class Reservation;

  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  size_t limit() const { return limit_; }
  size_t used() const;

  // Whether work that is done ahead of need would be granted `bytes` just now.
  bool HasRoomAhead(size_t bytes) const;

 private:
  bool FitsAhead(size_t bytes) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return used_ - in_transports_ + bytes <= limit_ / 2;
  }

  const size_t limit_;
  mutable Mutex mutex_;
  size_t used_ ABSL_GUARDED_BY(mutex_) = 0;
  // The part of used_ that transports hold.
  size_t in_transports_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<Callback> waiting_ ABSL_GUARDED_BY(mutex_);
};

// One stream's share of a budget. Create it with std::make_shared.
class MemoryBudget::Account : public std::enable_shared_from_this<Account> {
 public:
  enum class Use : uint8_t { kQueue, kTransport };

  explicit Account(std::shared_ptr<MemoryBudget> budget, Use use = Use::kQueue)
      : budget_(std::move(budget)), use_(use) {}

  std::optional<Reservation> ReserveSpeculatively(size_t bytes);

  // Reserves bytes for work that somebody is waiting for. If it refuses, it runs `retry` when bytes
  // are next released, on the thread that releases them.
  std::optional<Reservation> ReserveOnDemand(size_t bytes, Callback retry);

  // Reserves bytes even if that goes past the limit. It is for work that has waited too long.
  Reservation Overdraw(size_t bytes);

 private:
  friend class Reservation;

  void Count(size_t from, size_t to) ABSL_EXCLUSIVE_LOCKS_REQUIRED(budget_->mutex_);
  Reservation Grant(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(budget_->mutex_);
  void Adjust(size_t from, size_t to);

  const std::shared_ptr<MemoryBudget> budget_;
  const Use use_;
  size_t held_ ABSL_GUARDED_BY(budget_->mutex_) = 0;
};

// Counts bytes against a budget until it is destroyed, which may happen on any thread.
class MemoryBudget::Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&&) noexcept = default;
  Reservation& operator=(Reservation other) noexcept {
    account_.swap(other.account_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Reservation() { Resize(0); }

  // Changes the reservation to `bytes`, to correct an estimate. It never fails, since the memory is
  // already in use.
  void Resize(size_t bytes);

 private:
  friend class Account;
  Reservation(std::shared_ptr<Account> account, size_t bytes)
      : account_(std::move(account)), bytes_(bytes) {}

  std::shared_ptr<Account> account_;
  size_t bytes_ = 0;
};

}  // namespace feedline
