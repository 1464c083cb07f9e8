#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "feedline/memory_budget.h"
#include "services/worker/lanes/lane_subscriber.h"

namespace feedline {

// Runs the lanes that an epoch's ranks ask one task for. A lane keeps each element until every rank
// has passed it. If it has to drop an element sooner, nothing is lost, since a lane can be begun
// again at any element.
//
// Used only on `loop`. Create it with std::make_shared.
class LaneServer : public std::enable_shared_from_this<LaneServer> {
 public:
  // How long a waiting trainer is held up by a rank that reads nothing, before the lanes go on
  // without that rank. The time doubles whenever such a rank comes back for what it has missed.
  static constexpr absl::Duration kFirstPatience = absl::Seconds(2);
  // How long a lane that nobody reads is kept for the ranks that have not come to it yet.
  static constexpr absl::Duration kIdleLife = absl::Seconds(10);

  struct Options {
    // It is the first member, since timers must be destroyed before their loop.
    std::shared_ptr<EventLoop> loop;
    std::shared_ptr<MemoryBudget> budget;
    // They must have passed CheckReading by the first Accept.
    wire::UnitTerms terms;
    // Runs a pipeline on the supply, for as long as the result lives. Null if the task is gone.
    std::function<std::shared_ptr<ElementSource>(std::shared_ptr<LaneSupply>)> open_lane;
    // All the lanes' windows share this.
    size_t window_bytes = size_t{64} << 20U;
  };

  explicit LaneServer(Options options) : options_(std::move(options)) {}

  // Takes a connection whose first request was `open`.
  void Accept(const std::shared_ptr<ReaderStream>& stream, const wire::StreamRequest& open);

  // Ends every stream, now and later, with ABORTED, which tells ranks that the worker has not died.
  void Close();

 private:
  // The leg and the lane.
  using LaneId = std::pair<int64_t, int64_t>;

  struct Lane {
    std::unique_ptr<LaneRun> run;
    // By rank.
    std::map<int64_t, std::shared_ptr<LaneSubscriber>> subscribers;
    std::vector<int64_t> passed;
    // For each rank, whether the lane has stopped waiting for it. That lasts until the rank is next
    // heard to make progress.
    std::vector<bool> excused;
    // How many runs in a row have met a passing error before their first element.
    int64_t failures = 0;
    absl::Status fatal_error;
    absl::Time last_read;
  };

  absl::Status Admit(const std::shared_ptr<ReaderStream>& stream, const wire::StreamRequest& open);
  absl::Status BeginRun(Lane& lane, const wire::LaneRequest::Open& open);
  void Listen(LaneId id, int64_t rank, const std::shared_ptr<LaneSubscriber>& subscriber);
  void Hear(LaneId id, int64_t rank, const absl::StatusOr<wire::StreamRequest>& request);
  static void Dismiss(Lane& lane, int64_t rank, const absl::Status& status);
  static void OnRunFailed(Lane& lane, const absl::Status& error);

  std::function<void()> PumpLater();
  void PumpSoon();
  void Pump();
  // Returns whether the lane has taken elements from its pipeline.
  bool Pump(Lane& lane);
  static int64_t PassedByAll(const Lane& lane);
  void ExcuseLaggards(const Lane& lane);
  void AwaitElements(Lane& lane, bool has_room);
  void Tick();

  const Options options_;
  std::map<LaneId, Lane> lanes_;
  absl::Duration patience_ = kFirstPatience;
  bool has_excused_ = false;
  bool closed_ = false;
  bool pump_is_due_ = false;
  // After taking elements, the lanes let more gather, so that their marks share frames.
  bool gathering_ = false;
  bool ticking_ = false;
};

}  // namespace feedline
