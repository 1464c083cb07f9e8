#pragma once

#include <memory>
#include <utility>

#include "units/supply.h"

namespace feedline::simulation {

// Passes all on to a real supply, but only adds up the time for which that would sleep.
class SleeplessSupply : public UnitSupply {
 public:
  explicit SleeplessSupply(std::shared_ptr<UnitSupply> real) : real_(std::move(real)) {}

  // Since the last TakeRest.
  absl::Duration rest() const { return rest_; }
  absl::Duration TakeRest() { return std::exchange(rest_, {}); }
  void Rest(absl::Duration time) override { rest_ += time; }

  const LaneRules* lane() const override { return real_->lane(); }
  UnitAnswer Ask(const UnitWish& wish) override { return real_->Ask(wish); }
  void Finish(const UnitSummary& summary) override { real_->Finish(summary); }
  void GiveBack(const Label& records, const absl::Status& cause) override {
    real_->GiveBack(records, cause);
  }
  void NoteRetry(const absl::Status& cause) override { real_->NoteRetry(cause); }
  void Drop(const Label& records) override { real_->Drop(records); }
  bool ReportMismatch(int64_t unit) override { return real_->ReportMismatch(unit); }
  void Fail(const absl::Status& error) override { real_->Fail(error); }
  bool stopping() const override { return real_->stopping(); }
  absl::Time Now() const override { return real_->Now(); }

 private:
  const std::shared_ptr<UnitSupply> real_;
  absl::Duration rest_;
};

}  // namespace feedline::simulation
