#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "feedline/wire/snapshot_status.pb.h"
#include "services/snapshot/format/layout.h"

namespace feedline::snapshot {

// A stream as a dispatcher finds it on disk.
struct FoundStream {
  int64_t index = 0;
  std::string owner;
  bool done = false;
  Tally committed;
};

// Leaves out a stream that nobody was told of. Blocks.
absl::StatusOr<std::vector<FoundStream>> FindStreams(Files& files, const Layout& layout);

// Deals one snapshot's work to its streams, and records what it has dealt in the snapshot's folder.
// Thread-safe. Methods block unless they say otherwise.
class DealLog {
 public:
  virtual ~DealLog() = default;

  // Call this first. It reads the account, if there is one.
  virtual absl::Status Recover(const std::vector<FoundStream>& streams) = 0;

  // Makes the stream if it is new, and turns away any earlier owner.
  virtual absl::Status Assign(int64_t stream, const std::string& owner) = 0;

  // For when all streams are done: an error if the account shows that something is missing.
  virtual absl::Status CheckWhole() const { return absl::OkStatus(); }

  // The log writes nothing once this has returned.
  virtual void Close() = 0;

  // Not OK once the log cannot go on, after which every call is answered UNAVAILABLE.
  virtual absl::Status fault() const = 0;

  // These do not block. The first grows as work is dealt, and the second adds what the log knows.
  virtual int64_t dealt() const = 0;
  virtual void Describe(wire::SnapshotStatus& status) const = 0;
};

// The answer to a worker that asks about a stream that is not its own.
absl::Status NotTheOwner(std::string_view path, int64_t stream, std::string_view worker);

// The answer of a log that is closed, or has this fault. Callers try again, and by then find the
// snapshot either reopened or failed.
absl::Status NotDealing(std::string_view path, const absl::Status& fault);

// Refuses a file whose format version is above `known`.
absl::Status CheckFormatVersion(std::string_view path, int version, int known);

}  // namespace feedline::snapshot
