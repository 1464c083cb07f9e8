#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "feedline/security.h"

namespace feedline {

// Asks a dispatcher to begin a snapshot, to report its progress, or to cancel it. Thread-safe. Its
// calls block. If the dispatcher is down, they keep trying until the time-out.
class SnapshotClient {
 public:
  struct Order {
    std::string graph;
    std::string path;
    std::string element_spec;
    std::string compression;
    bool resume = false;
  };

  // As in wire::SnapshotStatus.
  struct Progress {
    bool done = false;
    int error_code = 0;
    int64_t splits_dealt = 0;
    int64_t splits_total = 0;
    int64_t elements = 0;
    int64_t bytes = 0;
    std::string note;
  };

  static absl::StatusOr<std::shared_ptr<SnapshotClient>> Connect(const std::string& address,
                                                                 const Security& security,
                                                                 absl::Duration timeout);

  virtual ~SnapshotClient() = default;

  virtual absl::Status Begin(Order order, const std::stop_token& cancel) = 0;

  // Returns the snapshot's progress. TensorFlow's dispatcher answers UNIMPLEMENTED.
  virtual absl::StatusOr<Progress> Describe(const std::string& path,
                                            const std::stop_token& cancel) = 0;

  // Makes the snapshot fail, which frees its workers and stops its readers. `path` is as it was
  // given to Begin. Succeeds if it has failed already, and is FAILED_PRECONDITION if it is
  // complete.
  virtual absl::Status Cancel(const std::string& path, const std::stop_token& cancel) = 0;
};

}  // namespace feedline
