#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "absl/status/status.h"
#include "feedline/wire/stream.pb.h"
#include "units/wire_format.h"

namespace feedline {

// Keeps the labels of one link's elements until the worker has reported them to the dispatcher. If
// the worker dies first, the reader can then say which records it took. Elements are identified by
// their numbers in the stream.
class LabelBook {
 public:
  // Whether the task has ever sent a label, as only a task of units does.
  bool in_use() const { return in_use_; }

  // Returns false if the frame's labels are not those of `elements` elements.
  [[nodiscard]] bool Add(const wire::StreamResponse& frame, size_t elements) {
    while (!taken_.empty() && taken_.front().end <= frame.reported()) taken_.pop_front();
    const RunWords& words = frame.labels();
    if (words.empty()) return elements == 0 || !in_use_;
    const auto size = static_cast<size_t>(words.size());
    const bool has_runs = size > elements;
    size_t at = 0;
    for (; elements > 0 && at < size && words[static_cast<int>(at)] < size; --elements)
      at += 1 + words[static_cast<int>(at)] * kWordsInARun;
    if (elements > 0 || at != size) return false;
    in_use_ = in_use_ || has_runs;
    untaken_.push_back(words);
    return true;
  }

  // Records that the trainer has taken the elements numbered below `end`, and returns their merged
  // labels. Call it for each acknowledgement. A worker's report always ends where an
  // acknowledgement does, so the labels between two acknowledgements can be merged.
  Label Take(int64_t end) {
    Label merged;
    for (; next_ < end && !untaken_.empty(); ++next_) {
      const uint64_t* words = untaken_.front().data();
      for (uint64_t runs = words[at_++]; runs > 0; --runs, at_ += kWordsInARun)
        Append(merged, RunAt(words + at_));
      if (std::cmp_less(at_, untaken_.front().size())) continue;
      untaken_.pop_front();
      at_ = 0;
    }
    if (!merged.empty()) taken_.push_back({next_, merged});
    return merged;
  }

  // Drops the labels of the elements that were never taken, and numbers later elements from
  // `first`. A report that covers any of those later elements also covers all the earlier ones.
  void Restart(int64_t first) {
    untaken_.clear();
    at_ = 0;
    next_ = first;
    for (Taken& taken : taken_) taken.end = first + 1;
  }

  // Returns the records that were taken and not yet reported. Runs from different acknowledgements
  // are not merged.
  Label Unreported() const {
    Label runs;
    for (const Taken& taken : taken_) runs.insert(runs.end(), taken.runs.begin(), taken.runs.end());
    return runs;
  }

 private:
  struct Taken {
    int64_t end = 0;
    Label runs;
  };

  bool in_use_ = false;
  // The labels of the elements that have not been taken, grouped as the frames brought them.
  // Element number next_ begins at word at_ of the first group.
  std::deque<RunWords> untaken_;
  size_t at_ = 0;
  int64_t next_ = 0;
  std::deque<Taken> taken_;
};

}  // namespace feedline
