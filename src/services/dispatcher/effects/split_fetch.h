#pragma once

#include <functional>
#include <mutex>

#include "feedline/engine.h"
#include "services/dispatcher/splits/split_dealer.h"

namespace feedline {

// Carries out one of a dealer's orders, and hands over the outcome in parts. A source may block
// before its next split, so none waits for the rest of its order. Thread-safe.
class SplitFetch {
 public:
  explicit SplitFetch(SplitDealer::Fetch order) : order_(std::move(order)) {}

  // Blocks. Each time that it runs `on_ready`, call TakePart once.
  void Run(SplitSource& source, const std::function<void()>& on_ready);

  SplitDealer::Fetched TakePart();

 private:
  absl::Status Reposition(SplitSource& source) const;

  const SplitDealer::Fetch order_;

  std::mutex mutex_;
  SplitDealer::Fetched part_;
  bool announced_ = false;
};

}  // namespace feedline
