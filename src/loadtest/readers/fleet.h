#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "feedline/client.h"
#include "feedline/event_loop.h"
#include "loadtest/measuring/meter.h"
#include "loadtest/readers/precise_timer.h"
#include "loadtest/results/result.h"

namespace feedline {

// What a fleet reads.
struct JobPlan {
  // For one epoch. Only the first says when the dataset was made.
  ReadOptions OptionsFor(int64_t epoch) const;

  bool has_epoch(int64_t epoch) const { return epochs == 0 || epoch < epochs; }

  ReadOptions first_epoch;
  // 0 means no end.
  int64_t epochs = 0;
};

// The readers of one thread. Created, used and destroyed on its loop.
class Crew {
 public:
  virtual ~Crew() = default;

  // Has the reader ask for whatever the meter says it wants.
  virtual void Serve(size_t reader) = 0;

  // Says since when each worker has been asked, if that is known.
  virtual void AddAsks(Pulse& /*pulse*/) const {}
};

// Readers that share a few threads, and read until the fleet is destroyed. Use it on one thread.
class Fleet {
 public:
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  virtual ~Fleet() = default;

  // These are as the Meter's.
  void Start();
  void Measure(absl::Time schedule_start, Window window);
  Pulse TakePulse();
  Measurement Finish();

  // The CPU time that each of the fleet's own threads has used so far.
  std::vector<absl::Duration> ThreadCpuTimes();

 protected:
  struct Thread {
    // These belong to the loop.
    Meter meter;
    std::unique_ptr<Crew> crew;
    std::optional<PreciseTimer> pacer;
    EventLoop loop{"fl-readers"};
  };

  // The readers go in turn to `groups` groups, and those in turn to the threads.
  Fleet(const Load& load, size_t groups);

  // Runs on each thread's loop, as the fleet starts.
  virtual std::unique_ptr<Crew> NewCrew(size_t index, EventLoop& loop, Meter& meter) = 0;
  virtual void OnStarted() {}

  // Call it from the destructor, while whatever the crews use is still there.
  void StopCrews();

  std::deque<Thread>& threads() { return threads_; }

 private:
  static void Pace(Thread& thread);

  std::deque<Thread> threads_;
};

}  // namespace feedline
