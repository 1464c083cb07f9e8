#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "feedline/wire/snapshot.pb.h"
#include "feedline/wire/snapshot_status.pb.h"
#include "services/snapshot/coordinator/deal_log.h"

namespace feedline::snapshot {

// Decides which worker writes which stream of the snapshots that are being written, and when each
// snapshot is over. A state machine with no I/O, clock or lock.
class StreamAssignments {
 public:
  // The snapshot fails after this many adoptions of one stream with no new commit. The stream
  // itself must then be what kills its writers.
  static constexpr int kMostFruitlessAdoptions = 5;
  // A snapshot is stuck once it has waited this long for a worker, or a stream for an element.
  static constexpr absl::Duration kLongestStillness = absl::Seconds(15);

  struct Heartbeat {
    std::string address;
    bool is_feedline = false;
    bool takes_work = true;
    std::vector<wire::SnapshotTaskProgress> reports;
  };

  // Work for the snapshot's folder, to be done in order.
  struct Order {
    enum class Kind : uint8_t { kAssign, kFinish, kFail };

    Kind kind = Kind::kAssign;
    std::string path;
    // For kAssign, which OnAssigned answers.
    int64_t stream = 0;
    std::string owner;
    // For kFail.
    absl::Status failure;
  };

  // This says whether the worker at an address is presumed dead, has left, or is unknown.
  using IsAbsent = std::function<bool(const std::string&)>;

  StreamAssignments(int64_t streams_per_worker, IsAbsent is_absent)
      : streams_per_worker_(streams_per_worker), is_absent_(std::move(is_absent)) {}

  // Call it while the snapshot's folder is being read. Meanwhile, workers keep the streams that
  // they say they have.
  void Suspend(const std::string& path) { snapshots_[path] = {}; }

  // Begins to assign the streams of a snapshot. `definition` is the task that workers get, without
  // a stream. Until `patient_until`, a stream is not taken from a worker that has not been heard
  // from.
  void Open(const wire::SnapshotTaskDef& definition, const std::vector<FoundStream>& streams,
            absl::Time patient_until);

  void Remove(const std::string& path) { snapshots_.erase(path); }

  // Takes the worker's reports, and offers it at most one more stream. Returns whether another
  // heartbeat soon may bring it more.
  absl::StatusOr<bool> Hear(const Heartbeat& worker, absl::Time now);
  std::vector<wire::SnapshotTaskDef> TasksOf(const Heartbeat& worker) const;

  void OnAssigned(const std::string& path, int64_t stream, const std::string& owner);

  // Finds the streams whose workers are gone.
  void Tick(absl::Time now);

  // The snapshots of units that no worker has begun.
  std::vector<std::string> AwaitingFeedlineWorkers() const;

  bool has_orders() const { return !orders_.empty(); }
  std::vector<Order> TakeOrders() { return std::exchange(orders_, {}); }

  // These take the path of a known snapshot. Describe leaves the rest to the snapshot's log.
  wire::GetSnapshotStreamsResponse StreamsOf(const std::string& path) const;
  wire::SnapshotStatus Describe(const std::string& path, absl::Time now) const;

 private:
  struct Stream {
    // As in owner_worker. That is the worker's address, unless it adopted the stream.
    std::string owner;
    // Empty if it has none that could write it.
    std::string worker;
    // Its folder names the owner.
    bool ready = false;
    bool done = false;
    bool heard = false;
    int fruitless_adoptions = 0;
    Tally committed;
    std::string note;
    // When its writer last moved. TensorFlow's do not say.
    absl::Time moved = absl::InfiniteFuture();
  };
  struct Snapshot {
    enum class Phase : uint8_t { kSuspended, kWriting, kOver };

    Phase phase = Phase::kSuspended;
    wire::SnapshotTaskDef definition;
    std::map<int64_t, Stream> streams;
    // Open streams, by worker.
    absl::flat_hash_map<std::string, std::set<int64_t>> held;
    // The workers that have had a stream.
    absl::flat_hash_set<std::string> served;
    std::set<int64_t> orphans;
    int64_t streams_done = 0;
    absl::Time patient_until;
    // Since when the snapshot has had no stream at all, or a stream without a worker.
    absl::Time wanting_since = absl::InfiniteFuture();
  };

  absl::Status TakeReport(const Heartbeat& worker, const wire::SnapshotTaskProgress& report,
                          absl::Time now);
  bool Offer(const Heartbeat& worker, absl::Time now);
  bool TryAdopt(Snapshot& snapshot, const std::string& worker, absl::Time now);
  void Give(Snapshot& snapshot, int64_t index, const std::string& worker, std::string owner);
  static void Release(Snapshot& snapshot, int64_t index);
  void FinishIfAllDone(Snapshot& snapshot);
  void End(Snapshot& snapshot, const absl::Status& outcome);
  bool IsOrphan(const Snapshot& snapshot, const Stream& stream, absl::Time now) const;

  const int64_t streams_per_worker_;
  const IsAbsent is_absent_;
  std::map<std::string, Snapshot> snapshots_;
  std::vector<Order> orders_;
};

}  // namespace feedline::snapshot
