#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "feedline/clock.h"
#include "feedline/mutex.h"
#include "feedline/wire/lanes.pb.h"
#include "units/lanes/lane_units.h"
#include "units/lanes/mark.h"

namespace feedline {

// Gives one lane's units to its pipeline, and turns the labels of its elements into marks. It works
// the units out by itself, without asking the dispatcher. Thread-safe, and only Rest blocks.
class LaneSupply final : public UnitSupply {
 public:
  // After this many empty units of one input, the lane quits. Otherwise a lane that never finds a
  // record would hold up the others for ever.
  static constexpr int64_t kMostEmptyUnits = 16;

  // `failures` is how many runs in a row have met a passing error at this start.
  static absl::StatusOr<std::shared_ptr<LaneSupply>> Create(const UnitPlan& plan,
                                                            const wire::LaneStart& start,
                                                            int64_t lane, int64_t failures,
                                                            const Clock& clock);
  LaneSupply(UnitPlan plan, const wire::LaneStart& start, TakenRecords taken, int64_t lane,
             int64_t failures, const Clock& clock);

  const LaneRules* lane() const override { return &rules_; }
  UnitAnswer Ask(const UnitWish& wish) override;
  void Finish(const UnitSummary& summary) override;
  void GiveBack(const Label& records, const absl::Status& cause) override;
  void NoteRetry(const absl::Status& cause) override;
  void Drop(const Label& records) override;
  bool ReportMismatch(int64_t unit) override;
  void Fail(const absl::Status& error) override;
  bool stopping() const override { return stopping_.load(std::memory_order_relaxed); }
  void Rest(absl::Duration time) override;
  absl::Time Now() const override { return clock_.Now(); }

  // Makes the pipeline end at its next record.
  void Stop();

  // Once this is an error, the pipeline's further elements are not the lane's. After a passing one,
  // the lane must be run anew.
  absl::Status failure() const;

  // Call it for each element, in order, and then EndMark.
  Mark MarkOf(const Label& records);
  Mark EndMark();

 private:
  struct Dealt {
    UnitPlace place;
    // Those that it skips, or that are in marks.
    int64_t accounted = 0;
    std::optional<UnitSummary> summary;
    bool summary_marked = false;
  };

  std::optional<Unit> NextUnit(int64_t input) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AddRuns(const Label& records, Mark& mark) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const UnitPlan plan_;
  const TakenRecords taken_;
  const LaneGrid grid_;
  const LaneRules rules_;
  const Clock& clock_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> failed_ = false;

  mutable Mutex mutex_;
  std::condition_variable stopped_;
  // A closing lane has only pieces.
  LaneUnits units_ ABSL_GUARDED_BY(mutex_);
  std::deque<Unit> pieces_ ABSL_GUARDED_BY(mutex_);
  int64_t failures_ ABSL_GUARDED_BY(mutex_);
  // By id. Ids count up.
  std::map<int64_t, Dealt> dealt_ ABSL_GUARDED_BY(mutex_);
  int64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<int64_t> empty_units_ ABSL_GUARDED_BY(mutex_);
  bool quit_ ABSL_GUARDED_BY(mutex_) = false;
  Label dropped_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
