#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "feedline/mutex.h"
#include "units/label.h"

namespace feedline::tf_units {

// The records of one element of the tail.
struct Group {
  Label label;
  // The first record's key, if records have keys.
  int64_t key = 0;
  // The records ran out before the batch was full.
  bool is_short = false;
};

// Carries each element's group of records past stages that keep the order and the number of their
// elements, counting errors as elements. Push an element's group before you give the element to
// those stages. Thread-safe.
class LabelQueue {
 public:
  void Push(Group group) {
    MutexLock lock(mutex_);
    groups_.push_back(std::move(group));
  }

  // Returns a group of no records if there is none, as for the error of a cancelled stage.
  Group Pop() {
    MutexLock lock(mutex_);
    if (groups_.empty()) return {};
    Group group = std::move(groups_.front());
    groups_.pop_front();
    return group;
  }

 private:
  Mutex mutex_;
  std::deque<Group> groups_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline::tf_units
