#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>

namespace feedline {

// A set of offsets in a unit, or of other numbers from 0. Its memory grows with the number of gaps,
// and not with the number of offsets.
class OffsetSet {
 public:
  // From each range's first offset to its end. No two ranges touch.
  const std::map<int64_t, int64_t>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  // One past the largest offset, or 0.
  int64_t end() const { return empty() ? 0 : ranges_.rbegin()->second; }

  int64_t size() const {
    int64_t total = 0;
    for (const auto& [first, end] : ranges_) total += end - first;
    return total;
  }

  bool ContainsAll(int64_t first, int64_t end) const {
    const auto after = ranges_.upper_bound(first);
    return first >= end || (after != ranges_.begin() && std::prev(after)->second >= end);
  }

  bool ContainsAny(int64_t first, int64_t end) const {
    const auto after = ranges_.lower_bound(end);
    return first < end && after != ranges_.begin() && std::prev(after)->second > first;
  }

  // The least offset from `offset` on that the set lacks.
  int64_t FirstMissing(int64_t offset) const {
    const auto after = ranges_.upper_bound(offset);
    return after == ranges_.begin() ? offset : std::max(offset, std::prev(after)->second);
  }

  // Where the first range after `offset` begins, or INT64_MAX.
  int64_t NextRange(int64_t offset) const {
    const auto after = ranges_.upper_bound(offset);
    return after == ranges_.end() ? INT64_MAX : after->first;
  }

  void Insert(int64_t first, int64_t end) {
    if (first >= end) return;
    if (!empty() && ranges_.rbegin()->second == first) {
      ranges_.rbegin()->second = end;
      return;
    }
    auto next = ranges_.upper_bound(first);
    if (next != ranges_.begin() && std::prev(next)->second >= first) --next;
    for (; next != ranges_.end() && next->first <= end; next = ranges_.erase(next)) {
      first = std::min(first, next->first);
      end = std::max(end, next->second);
    }
    ranges_.emplace_hint(next, first, end);
  }

  // The offsets below `end` that this set lacks.
  OffsetSet Complement(int64_t end) const {
    OffsetSet others;
    int64_t gap = 0;
    for (const auto& [first, range_end] : ranges_) {
      others.Insert(gap, std::min(first, end));
      gap = range_end;
    }
    others.Insert(gap, end);
    return others;
  }

  bool operator==(const OffsetSet&) const = default;

 private:
  std::map<int64_t, int64_t> ranges_;
};

}  // namespace feedline
