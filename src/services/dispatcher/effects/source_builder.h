#pragma once

#include <deque>
#include <map>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "feedline/engine.h"
#include "services/dispatcher/effects/control.h"

namespace feedline {

// Builds datasets' split sources on the pool. A build can crash the process, so the journal hears
// of each one first. Used only on the control loop.
class SourceBuilder {
 public:
  using Done = absl::AnyInvocable<void(absl::StatusOr<SplitSources>) &&>;

  SourceBuilder(Control& control, std::shared_ptr<Engine> engine)
      : control_(control), engine_(std::move(engine)) {}

  // `done` runs in a later turn, unless Close comes first.
  void Build(const RegisteredDataset& dataset, Done done);

  // Writes off the builds under way, so that a clean stop does not pass for a crash.
  void Close();

 private:
  using Outcome = DatasetRegistry::BuildOutcome;
  struct Order {
    DatasetUse dataset;
    Done done;
    // It was under way at a crash. Suspects take turns, so that the next crash has one culprit.
    bool suspect = false;
    bool begun = false;
  };

  void Begin(int64_t number);
  void Run(int64_t number);
  void End(int64_t number, Outcome outcome, absl::StatusOr<SplitSources> sources);

  Control& control_;
  const std::shared_ptr<Engine> engine_;
  std::map<int64_t, Order> orders_;
  int64_t orders_taken_ = 0;
  // The first is being built.
  std::deque<int64_t> suspects_;
  bool closed_ = false;
};

}  // namespace feedline
