#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace feedline {

// Allocates ranges of offsets in a region, of which only a part is backed by memory. It takes the
// lowest range that fits, so that few pages are ever touched, and those stay in the cache. Not
// thread-safe.
class BlockAllocator {
 public:
  // Sizes, by offset. No two touch.
  using Ranges = std::map<size_t, size_t>;

  explicit BlockAllocator(size_t region_bytes) : vacant_{{0, region_bytes}} {}

  // From what is backed already. `bytes` is above 0.
  std::optional<size_t> Allocate(size_t bytes) {
    const std::optional<size_t> offset = Take(free_, bytes);
    if (offset.has_value()) {
      used_[*offset] = bytes;
      reach_ = std::max(reach_, *offset + bytes);
    }
    return offset;
  }

  bool CanGrow(size_t bytes) const {
    return std::ranges::any_of(vacant_, [=](const auto& range) { return range.second >= bytes; });
  }

  // Counts `bytes` more as backed, if CanGrow.
  void Grow(size_t bytes) {
    if (const std::optional<size_t> offset = Take(vacant_, bytes)) Add(free_, *offset, bytes);
  }

  // False unless a block begins there.
  bool Free(size_t offset) {
    const auto block = used_.extract(offset);
    if (block.empty()) return false;
    Add(free_, offset, block.mapped());
    return true;
  }

  // Withdraws the free ranges that lie above every block allocated since the last call. Pass them
  // to Vacate once their memory is gone.
  Ranges TakeIdle() {
    const size_t reach = std::exchange(reach_, 0);
    Ranges idle;
    for (const auto [offset, size] : std::exchange(free_, {})) {
      const size_t kept = std::clamp(reach, offset, offset + size) - offset;
      if (kept > 0) free_[offset] = kept;
      if (kept < size) idle[offset + kept] = size - kept;
    }
    return idle;
  }

  void Vacate(const Ranges& ranges) {
    for (const auto [offset, size] : ranges) Add(vacant_, offset, size);
  }

 private:
  static std::optional<size_t> Take(Ranges& ranges, size_t bytes) {
    for (const auto [offset, room] : ranges) {
      if (room < bytes) continue;
      ranges.erase(offset);
      if (room > bytes) ranges[offset + bytes] = room - bytes;
      return offset;
    }
    return std::nullopt;
  }

  static void Add(Ranges& ranges, size_t offset, size_t bytes) {
    if (const auto after = ranges.extract(offset + bytes)) bytes += after.mapped();
    const auto next = ranges.lower_bound(offset);
    if (next != ranges.begin() && std::prev(next)->first + std::prev(next)->second == offset) {
      std::prev(next)->second += bytes;
    } else {
      ranges[offset] = bytes;
    }
  }

  Ranges vacant_;
  Ranges free_;
  absl::flat_hash_map<size_t, size_t> used_;
  size_t reach_ = 0;
};

}  // namespace feedline
