#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/time/time.h"

namespace feedline {

// How a task's pipeline came to an end.
enum class PipelineEnd : uint8_t {
  // It reached the end of its input.
  kWhole,
  // A drain ended its input early. It gave all that it held, and other workers take the rest.
  kFlushed,
  // A drain flushed it, but TensorFlow's dispatcher has no other worker to give the rest of the
  // input to.
  kStranded,
  // A drain stopped it, and it may still have held elements.
  kCutShort,
};

// Decides the stages of one task, from its first read until it reports its end. A task reports its
// end at most once. A task that was cut short is never reported as complete.
//
// A state machine with no I/O, clock or lock. Each event returns what its owner must do.
class TaskLifecycle {
 public:
  // A task only moves down this list. It may be abandoned at any stage before kCompleted.
  enum class Stage : uint8_t { kUnread, kRunning, kServingRest, kCompleted, kAbandoned };
  enum class Effect : uint8_t { kNone, kStartPipeline, kReportEnd, kAbandon };

  struct Rules {
    // Each element goes to one reader. Other tasks are endless, and so never complete.
    bool first_come = true;
    // Whether the epoch cannot end until this task has ended. A drain then runs the task, even if
    // nobody has read it.
    bool must_end = false;
  };

  // What a drain finds when it looks at the task's queue and feed.
  struct Backlog {
    // The queue has ended, and every element has been delivered.
    bool empty = false;
    bool end_was_read = false;
    // The queue ended with an error or a cancellation.
    bool broken = false;
  };

  // How long a drained task waits to tell a reader of its end, which spares that reader some
  // retries.
  static constexpr absl::Duration kLastReadPatience = absl::Seconds(1);

  explicit TaskLifecycle(Rules rules) : rules_(rules) {}

  Stage stage() const { return stage_; }
  std::optional<PipelineEnd> pipeline_end() const { return pipeline_end_; }
  bool draining() const { return urgency_ == Urgency::kDraining; }
  // A task that will soon be over may start whether or not the worker has room for it.
  bool skips_admission() const { return urgency_ != Urgency::kNone; }

  Effect OnRead() {
    if (stage_ == Stage::kUnread) stage_ = Stage::kRunning;
    return Effect::kNone;
  }

  void OnEpochNearEnd() { urgency_ = std::max(urgency_, Urgency::kEpochNearEnd); }

  Effect OnDrain() {
    urgency_ = Urgency::kDraining;
    if (!rules_.must_end || over()) return stage_ == Stage::kUnread ? OnStop() : Effect::kNone;
    stage_ = std::max(stage_, Stage::kRunning);
    return Effect::kStartPipeline;
  }

  Effect OnPipelineEnded(PipelineEnd end) {
    if (stage_ != Stage::kRunning) return Effect::kNone;
    stage_ = Stage::kServingRest;
    pipeline_end_ = end;
    return Effect::kNone;
  }

  Effect OnAllDelivered() {
    if (!may_complete()) return Effect::kNone;
    stage_ = Stage::kCompleted;
    return Effect::kReportEnd;
  }

  // Call it repeatedly during a drain, since readers may never ask for the end.
  Effect OnDrainPoll(Backlog backlog, absl::Time now) {
    if (!backlog.empty) return Effect::kNone;
    emptied_at_ = std::min(emptied_at_, now);
    // The other feeds keep elements of their own until they have read the end.
    const bool waited = rules_.first_come && now - emptied_at_ >= kLastReadPatience;
    if (!backlog.end_was_read && !waited) return Effect::kNone;
    return may_complete() && !backlog.broken ? OnAllDelivered() : OnStop();
  }

  Effect OnStop() {
    if (over()) return Effect::kNone;
    stage_ = Stage::kAbandoned;
    return Effect::kAbandon;
  }

 private:
  enum class Urgency : uint8_t { kNone, kEpochNearEnd, kDraining };

  bool over() const { return stage_ >= Stage::kCompleted; }
  bool may_complete() const {
    return stage_ == Stage::kServingRest && rules_.first_come &&
           (pipeline_end_ == PipelineEnd::kWhole || pipeline_end_ == PipelineEnd::kFlushed);
  }

  const Rules rules_;
  Stage stage_ = Stage::kUnread;
  Urgency urgency_ = Urgency::kNone;
  std::optional<PipelineEnd> pipeline_end_;
  absl::Time emptied_at_ = absl::InfiniteFuture();
};

}  // namespace feedline
