#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "feedline/mutex.h"

namespace feedline::tf_units {

// Tells the random stages of a source or a body which pass they are in. A worker may skip passes or
// redo them, so a stage cannot work that out from its own history. Thread-safe.
class PassClock {
 public:
  struct Reading {
    uint64_t pass = 0;
    // How many iterators the stage has had in this pass.
    uint64_t earlier = 0;
  };

  // No iterator of the last pass may be left.
  void Begin(uint64_t pass) {
    MutexLock lock(mutex_);
    pass_ = pass;
    iterators_.assign(iterators_.size(), 0);
  }

  size_t AddStage() {
    MutexLock lock(mutex_);
    iterators_.push_back(0);
    return iterators_.size() - 1;
  }

  Reading CountIterator(size_t stage) {
    MutexLock lock(mutex_);
    return {pass_, iterators_[stage]++};
  }

 private:
  Mutex mutex_;
  uint64_t pass_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<uint64_t> iterators_ ABSL_GUARDED_BY(mutex_);
};

// Numbers one stage's iterators from 0, as if one process had run all passes in order.
class Turns {
 public:
  // The stage has at most `per_pass` iterators in a pass. If it is `frozen`, the numbering starts
  // over in each pass.
  Turns(std::shared_ptr<PassClock> clock, uint64_t per_pass, bool frozen)
      : clock_(std::move(clock)),
        stage_(clock_->AddStage()),
        per_pass_(per_pass),
        frozen_(frozen) {}

  uint64_t Next() const {
    const auto [pass, earlier] = clock_->CountIterator(stage_);
    return frozen_ ? earlier % per_pass_ : pass * per_pass_ + earlier;
  }

 private:
  std::shared_ptr<PassClock> clock_;
  size_t stage_;
  uint64_t per_pass_;
  bool frozen_;
};

}  // namespace feedline::tf_units
