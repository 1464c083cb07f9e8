#include "transfer/transports/shared_loans.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"

namespace feedline::shm {

Loans::Loans(Region region) : region_(std::move(region)) { ForkRegistry<Loans>::Get().Add(this); }

Loans::~Loans() { ForkRegistry<Loans>::Get().Remove(this); }

void Loans::BeforeFork() {
  mutex_.lock();
  if (shared_) UpdateTwin();
}

void Loans::AfterFork(bool in_child) {
  if (in_child && shared_) BecomeTwin();
  mutex_.unlock();
}

absl::StatusOr<absl::Cord> Loans::Lend(const wire::SharedBlock& block) {
  const size_t offset = block.offset();
  const size_t size = block.size();
  {
    MutexLock lock(mutex_);
    if (size == 0 || size > region_bytes() || offset > region_bytes() - size ||
        offset % kPageBytes != 0 || !lent_.emplace(offset, Loan{WholePages(size)}).second) {
      return absl::DataLossError(absl::StrCat("The worker named ", size, " bytes at ", offset,
                                              ", which is no block of its shared memory."));
    }
    lent_bytes_ += WholePages(size);
  }
  return absl::MakeCordFromExternal({region_.get() + offset, size},
                                    [self = shared_from_this(), offset] { self->Return(offset); });
}

std::string Loans::TakeReleased() {
  MutexLock lock(mutex_);
  return std::exchange(released_, {}).SerializeAsString();
}

size_t Loans::lent_bytes() {
  MutexLock lock(mutex_);
  return lent_bytes_;
}

void Loans::Disconnect() {
  MutexLock lock(mutex_);
  connected_ = false;
  if (lent_.empty()) return;
  size_t gap = 0;
  for (const auto& [offset, loan] : lent_) {
    if (offset > gap) Discard(gap, offset - gap);
    gap = std::max(gap, offset + loan.size);
  }
  Discard(gap, region_bytes() - gap);
}

void Loans::Return(size_t offset) {
  MutexLock lock(mutex_);
  const Loan loan = lent_.extract(offset).mapped();
  lent_bytes_ -= loan.size;
  if (loan.in_twin && twin_ != nullptr) madvise(twin_.get() + offset, loan.size, MADV_DONTNEED);
  if (connected_) {
    released_.add_offsets(offset);
  } else {
    Discard(offset, loan.size);
  }
}

void Loans::Discard(size_t offset, size_t size) const {
  madvise(region_.get() + offset, size, shared_ ? MADV_REMOVE : MADV_DONTNEED);
}

void Loans::UpdateTwin() {
  if (twin_ == nullptr && !lent_.empty())
    twin_ = MapRegion(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, region_bytes());
  if (twin_ == nullptr) return;
  for (auto& [offset, loan] : lent_) {
    const bool copied_before = std::exchange(loan.in_twin, true);
    for (size_t page = offset; page < offset + loan.size; page += kPageBytes) {
      // Writing to a page would end its sharing with the earlier children.
      if (!copied_before || std::memcmp(twin_.get() + page, region_.get() + page, kPageBytes) != 0)
        std::memcpy(twin_.get() + page, region_.get() + page, kPageBytes);
    }
  }
}

// In a child that may have come from many threads, so it makes only system calls.
void Loans::BecomeTwin() {
  shared_ = false;
  connected_ = false;
  if (twin_ != nullptr && mremap(twin_.get(), region_bytes(), region_bytes(),
                                 MREMAP_MAYMOVE | MREMAP_FIXED, region_.get()) != MAP_FAILED) {
    std::ignore = twin_.release();
    return;
  }
  // The child must neither keep the parent's memory alive nor see it change.
  std::ignore = mmap(region_.get(), region_bytes(), PROT_NONE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  constexpr std::string_view kWarning =
      "feedline: This forked process had no memory for a copy of its parent's tensors, and will "
      "crash if it uses one. Raise its limit on memory, or read with transport='stream'.\n";
  if (!lent_.empty()) std::ignore = write(STDERR_FILENO, kWarning.data(), kWarning.size());
}

}  // namespace feedline::shm
