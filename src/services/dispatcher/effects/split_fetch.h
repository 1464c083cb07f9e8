#pragma once

#include <functional>

#include "feedline/engine.h"
#include "feedline/mutex.h"
#include "services/dispatcher/splits/split_dealer.h"

namespace feedline {

// Carries out one of a dealer's orders, and hands over the outcome in parts. A source may block
// before its next split, so none waits for the rest of its order. Thread-safe.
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
