#pragma once

#include <functional>

#include "feedline/engine.h"
#include "feedline/mutex.h"
#include "services/dispatcher/splits/split_dealer.h"

namespace feedline {

// Fetches the splits that a SplitDealer has asked for, and hands them over in parts. A source may
// block before its next split, so splits that are ready do not wait for the rest. Thread-safe.
class SplitFetch {
 public:
  explicit SplitFetch(FetchOrder order) : order_(std::move(order)) {}

  // Blocks. Each time that it runs `on_ready`, call TakePart once.
  void Run(SplitSource& source, const std::function<void()>& on_ready);

  SplitDealer::Fetched TakePart();

 private:
  absl::Status Reposition(SplitSource& source) const;

  const FetchOrder order_;

  Mutex mutex_;
  SplitDealer::Fetched part_ ABSL_GUARDED_BY(mutex_);
  bool announced_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace feedline
