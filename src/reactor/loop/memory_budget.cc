#include "feedline/memory_budget.h"

#include <utility>

namespace feedline {

size_t MemoryBudget::used() const {
  MutexLock lock(mutex_);
  return used_;
}

bool MemoryBudget::HasRoomAhead(size_t bytes) const {
  MutexLock lock(mutex_);
  return FitsAhead(bytes);
}

std::optional<MemoryBudget::Reservation> MemoryBudget::Account::ReserveSpeculatively(size_t bytes) {
  MutexLock lock(budget_->mutex_);
  const bool fits = use_ == Use::kQueue ? budget_->FitsAhead(bytes)
                                        : budget_->in_transports_ + bytes <= budget_->limit_ / 4 &&
                                              budget_->used_ + bytes <= budget_->limit_;
  if (!fits) return std::nullopt;
  return Grant(bytes);
}

std::optional<MemoryBudget::Reservation> MemoryBudget::Account::ReserveOnDemand(size_t bytes,
                                                                                Callback retry) {
  MutexLock lock(budget_->mutex_);
  if (held_ == 0 || budget_->used_ + bytes <= budget_->limit_) return Grant(bytes);
  budget_->waiting_.push_back(std::move(retry));
  return std::nullopt;
}

MemoryBudget::Reservation MemoryBudget::Account::Overdraw(size_t bytes) {
  MutexLock lock(budget_->mutex_);
  return Grant(bytes);
}

void MemoryBudget::Account::Count(size_t from, size_t to) {
  held_ = held_ - from + to;
  budget_->used_ = budget_->used_ - from + to;
  if (use_ == Use::kTransport) budget_->in_transports_ = budget_->in_transports_ - from + to;
}

MemoryBudget::Reservation MemoryBudget::Account::Grant(size_t bytes) {
  Count(0, bytes);
  return {shared_from_this(), bytes};
}

void MemoryBudget::Account::Adjust(size_t from, size_t to) {
  std::vector<Callback> waiting;
  {
    MutexLock lock(budget_->mutex_);
    Count(from, to);
    if (to < from) waiting.swap(budget_->waiting_);
  }
  for (Callback& retry : waiting) std::move(retry)();
}

void MemoryBudget::Reservation::Resize(size_t bytes) {
  if (account_ != nullptr && bytes != bytes_) account_->Adjust(std::exchange(bytes_, bytes), bytes);
}

}  // namespace feedline
