#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace feedline {

// The configured `worker_addresses`, whose order gives each worker its static shard.
class WorkerRoster {
 public:
  struct Place {
    int64_t index = 0;
    // Empty unless the place was taken over.
    std::string previous_holder;
  };

  explicit WorkerRoster(std::vector<std::string> entries)
      : entries_(std::move(entries)), holders_(entries_.size()) {}

  // An empty roster admits anyone, and gives no shards.
  int64_t size() const { return std::ssize(entries_); }

  // Finds a place for a worker that has none. It takes the entry that equals the worker's address.
  // Failing that, it takes the first entry for the worker's host that has no fixed port, and that
  // is either free or held by an absent worker.
  absl::StatusOr<Place> Claim(const std::string& address,
                              absl::FunctionRef<bool(const std::string&)> is_absent);

  // False if there is no such free place.
  [[nodiscard]] bool Restore(int64_t index, const std::string& address);

 private:
  const std::vector<std::string> entries_;
  std::vector<std::string> holders_;
};

}  // namespace feedline
