#include "engine/tensorflow/units/stages/sleep_stage.h"

#include <algorithm>

#include "absl/time/clock.h"

namespace feedline::tf_units {
namespace {

class SleepIterator final : public UnaryIterator {
 public:
  SleepIterator(const StagePlace& place, absl::Duration pause)
      : UnaryIterator(place), pause_(pause) {}

 private:
  absl::Status GetNextInternal(tf::data::IteratorContext* context, Tensors* element,
                               bool* ended) override {
    constexpr absl::Duration kLongestNap = absl::Milliseconds(50);
    const auto cancelled = [manager = context->cancellation_manager()] {
      return manager != nullptr && manager->IsCancelled();
    };
    // The autotuner does not count the pause as work.
    RecordStop(context);
    for (absl::Duration left = pause_; left > absl::ZeroDuration() && !cancelled();
         left -= kLongestNap)
      absl::SleepFor(std::min(left, kLongestNap));
    RecordStart(context);
    if (cancelled()) return absl::CancelledError("Operation was cancelled");
    return Pull(context, element, ended);
  }

  const absl::Duration pause_;
};

}  // namespace

Stage SleepStage(absl::Duration pause) { return StageOf<SleepIterator>("Sleep", {}, pause); }

}  // namespace feedline::tf_units
