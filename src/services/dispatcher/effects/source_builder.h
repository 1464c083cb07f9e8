#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "absl/functional/any_invocable.h"
#include "feedline/engine.h"
#include "services/dispatcher/effects/control.h"

namespace feedline {

// Has the engine divide datasets into units or splits, on the pool. A build can crash the process,
// so each one is noted in the journal before it begins. Used only on the control loop.
class SourceBuilder {
 public:
  struct Wanted {
    bool units = false;
    // As in PlanRequest.
    int64_t consumers = 0;
    // Splits are also built if the engine has no units for the dataset.
    bool splits = true;
    // These three are as in PlanRequest too.
    bool lanes = false;
    bool portable = false;
    std::string earlier_details;
  };
  struct Built {
    std::optional<wire::UnitPlan> plan;
    SplitSources sources;
  };
  using Done = absl::AnyInvocable<void(absl::StatusOr<Built>) &&>;

  SourceBuilder(Control& control, std::shared_ptr<Engine> engine)
      : control_(control), engine_(std::move(engine)) {}

  // `done` runs in a later turn, unless Close comes first.
  void Build(const RegisteredDataset& dataset, Wanted wanted, Done done);

  // Whether a dynamically sharded epoch that began now would have as many elements as a local run.
  bool KeepsCardinality(const DatasetTraits& traits) const;

  // Whether an epoch with ranks could run now, as far as can be told without planning it.
  bool ServesRanks(const RegisteredDataset& dataset) const;

  // Records the builds that are under way as abandoned, so that a clean stop is not mistaken for a
  // crash.
  void Close();

 private:
  using Outcome = DatasetRegistry::BuildOutcome;
  struct Order {
    DatasetUse dataset;
    Wanted wanted;
    Done done;
    // Whether this dataset was being built when the dispatcher last crashed. Suspects are built one
    // at a time, so that another crash shows which one is to blame.
    bool suspect = false;
    bool begun = false;
  };

  void Begin(int64_t number);
  void Run(int64_t number);
  void End(int64_t number, Outcome outcome, absl::StatusOr<Built> built);

  Control& control_;
  const std::shared_ptr<Engine> engine_;
  std::map<int64_t, Order> orders_;
  int64_t orders_taken_ = 0;
  // The first is being built.
  std::deque<int64_t> suspects_;
  bool closed_ = false;
};

}  // namespace feedline
