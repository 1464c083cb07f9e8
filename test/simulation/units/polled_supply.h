#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "services/worker/production/unit_reporter.h"
#include "simulation/units/sleepless_supply.h"

namespace feedline::simulation {

// Lets a RecordStream run on the simulation's one thread. Where the real reporter would block, Ask
// throws Unanswered. The stream has changed nothing by then, so its next call asks the same again.
class PolledSupply final : public SleeplessSupply {
 public:
  struct Unanswered {};

  explicit PolledSupply(std::shared_ptr<UnitReporter> reporter)
      : SleeplessSupply(reporter), reporter_(std::move(reporter)) {}

  // Whether the stream would get further.
  bool Poll() {
    if (wished_ && !answer_.has_value()) answer_ = reporter_->TakeAnswer();
    return !wished_ || answer_.has_value() || stopping();
  }
  bool wished() const { return wished_; }

  UnitAnswer Ask(const UnitWish& wish) override {
    if (std::exchange(wished_, false)) return std::exchange(answer_, {}).value_or(UnitAnswer());
    reporter_->Wish(wish);
    wished_ = true;
    throw Unanswered();
  }

 private:
  const std::shared_ptr<UnitReporter> reporter_;
  bool wished_ = false;
  std::optional<UnitAnswer> answer_;
};

}  // namespace feedline::simulation
