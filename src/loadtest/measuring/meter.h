#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "loadtest/measuring/measurement.h"
#include "loadtest/measuring/pulse.h"
#include "loadtest/measuring/schedule.h"

namespace feedline {

// Says when each of one thread's readers should ask for an element, and measures the answers. A
// state machine with no I/O, clock or lock. An event counts if its own time lies in the window,
// whenever it is reported.
//
// In a closed loop, a reader's next request is due when its last has been answered. In an open
// loop, requests are due by a Schedule, and each answer goes to the oldest open request.
class Meter {
 public:
  // Further workers are counted together, as kOtherWorkers.
  static constexpr size_t kMostWorkers = 10'000;
  static constexpr std::string_view kOtherWorkers = "others";

  // `numbers` are the places of these readers among `all_readers`, in rising order. Elsewhere a
  // `reader` is an index into it. `rate` is over all readers, and 0 makes a closed loop.
  Meter(const std::vector<size_t>& numbers, size_t all_readers, double rate);

  size_t readers() const { return readers_.size(); }
  size_t number(size_t reader) const { return readers_[reader].number; }
  bool is_open_loop() const { return rate_ > 0; }

  // The readers begin to ask. If an open loop has no schedule yet, each asks for one element, so
  // that the schedule need not begin until the service is ready.
  void Start(absl::Time now);

  // Call it once, before or after Start.
  void Measure(absl::Time schedule_start, Window window);

  // In an open loop: how many elements the reader should have asked for, and has not had.
  int64_t Wanted(size_t reader, absl::Time now) const;

  // Wakes each reader for which a request has become due. Returns when the next one will.
  absl::Time WakeDue(absl::Time now, absl::FunctionRef<void(size_t reader)> wake);

  // Elements came in one answer, and then the reader took them, perhaps in other portions.
  void OnArrived(size_t reader, std::string_view worker, int64_t elements, absl::Time now);
  void OnTaken(size_t reader, int64_t elements, int64_t bytes, absl::Time now);

  // A read failed. Its request stays open.
  void OnError(const absl::Status& error, bool retryable, absl::Time now);

  // Any reader may tell of the same epoch.
  void OnEpochEnded(int64_t epoch, absl::Time now);

  // The reader will ask for no more, because its epochs are over or because of `outcome`. The
  // window ends with the last reader.
  void OnReaderEnded(size_t reader, const absl::Status& outcome, absl::Time now);

  // Returns how the readers stand now. The meter does not know which workers are being asked, so
  // that part is left empty.
  Pulse TakePulse() const;

  // Ends the window, if it has not ended yet.
  Measurement Finish(absl::Time now);

 private:
  struct ReaderState {
    size_t number = 0;
    // When it started, or had its last answer.
    absl::Time free_since = absl::InfiniteFuture();
    // It waits for the one element that Start asked for.
    bool opening = false;
    bool started = false;
    bool ended = false;
    // Of the schedule's requests.
    int64_t answered = 0;
    int64_t elements_in_window = 0;
  };

  struct WorkerState {
    absl::Time last_answer;
    int64_t elements_in_window = 0;
  };

  // Returns the slice in which an event at `now` counts, or null. Call it before the event changes
  // anything, since it may find that the window is over.
  Slice* SliceAt(absl::Time now);
  void EndWindow(absl::Time end);

  // In the future if the reader has nothing to ask for.
  absl::Time WaitingSince(const ReaderState& reader) const;

  // Records the reader's `requests` oldest open requests, at their ages.
  void RecordAges(const ReaderState& reader, int64_t requests, absl::Time now, Slice& slice);

  const size_t all_readers_;
  const double rate_;
  std::vector<ReaderState> readers_;
  std::optional<Schedule> schedule_;
  // The request that WakeDue comes to next.
  size_t next_reader_ = 0;
  int64_t next_request_ = 0;

  Window window_;
  bool window_is_over_ = false;
  Measurement measured_;
  Pulse pulse_;
  absl::flat_hash_map<std::string, WorkerState> workers_;
};

}  // namespace feedline
