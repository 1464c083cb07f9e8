#pragma once

#include <memory>
#include <optional>
#include <utility>

#include "services/worker/production/unit_reporter.h"

namespace feedline::simulation {

// Lets a RecordStream run on the simulation's one thread. Where the real reporter would block, Ask
// throws Unanswered. The stream has changed nothing by then, so its next call asks the same again.
class PolledSupply final : public UnitSupply {
 public:
  struct Unanswered {};

  explicit PolledSupply(std::shared_ptr<UnitReporter> reporter) : reporter_(std::move(reporter)) {}

  // Whether the stream would get further.
  bool Poll() {
    if (wished_ && !answer_.has_value()) answer_ = reporter_->TakeAnswer();
    return !wished_ || answer_.has_value() || stopping();
  }
  // A stream with several inputs must draw the same one until its wish is answered.
  bool wished() const { return wished_; }
  // The time for which the stream would have slept since the last call.
  absl::Duration rest() const { return rest_; }
  absl::Duration TakeRest() { return std::exchange(rest_, {}); }

  UnitAnswer Ask(const UnitWish& wish) override {
    if (std::exchange(wished_, false)) return std::exchange(answer_, {}).value_or(UnitAnswer());
    reporter_->Wish(wish);
    wished_ = true;
    throw Unanswered();
  }

  void Rest(absl::Duration time) override { rest_ += time; }

  void Finish(const UnitSummary& summary) override { reporter_->Finish(summary); }
  void GiveBack(const Label& records, const absl::Status& cause) override {
    reporter_->GiveBack(records, cause);
  }
  void NoteRetry(const absl::Status& cause) override { reporter_->NoteRetry(cause); }
  void Drop(const Label& records) override { reporter_->Drop(records); }
  bool ReportMismatch(int64_t unit) override { return reporter_->ReportMismatch(unit); }
  void Fail(const absl::Status& error) override { reporter_->Fail(error); }
  bool stopping() const override { return reporter_->stopping(); }
  absl::Time Now() const override { return reporter_->Now(); }

 private:
  const std::shared_ptr<UnitReporter> reporter_;
  bool wished_ = false;
  std::optional<UnitAnswer> answer_;
  absl::Duration rest_;
};

}  // namespace feedline::simulation
