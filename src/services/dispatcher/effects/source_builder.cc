#include "services/dispatcher/effects/source_builder.h"

#include <utility>

#include "engine/custom_units.h"
#include "reactor/macros.h"
#include "units/wire_format.h"

namespace feedline {
namespace {

absl::StatusOr<SourceBuilder::Built> Divide(const std::shared_ptr<Engine>& engine,
                                            std::string_view graph, const DatasetTraits& traits,
                                            const SourceBuilder::Wanted& wanted) {
  const std::string& split_hazard = traits.split_hazard;
  SourceBuilder::Built built;
  std::optional<UnitPlan> plan;
  if (const auto planner = UnitEngineFor(engine, graph); planner != nullptr && wanted.units) {
    FL_ASSIGN_OR_RETURN(plan, planner->PlanUnits({.graph = graph,
                                                  .consumers = wanted.consumers,
                                                  .lanes = wanted.lanes,
                                                  .portable = wanted.portable,
                                                  .earlier_details = wanted.earlier_details}));
  }
  if (plan.has_value()) {
    built.plan = ToWire(*plan);
    built.plan->set_fingerprint(FingerprintFor(*built.plan, traits.fingerprints));
    if (!wanted.splits || !split_hazard.empty()) return built;
  } else if (wanted.units && !split_hazard.empty()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "The dispatcher's engine would not give this pipeline's local result under dynamic "
        "sharding: ",
        split_hazard, ". Read it from servers that have the default engine."));
  }
  FL_ASSIGN_OR_RETURN(built.sources, engine->MakeSplitSources(graph));
  return built;
}

}  // namespace

void SourceBuilder::Build(const RegisteredDataset& dataset, Wanted wanted, Done done) {
  if (closed_) return;
  const int64_t number = orders_taken_++;
  const bool suspect = dataset.record.crashes() > 0 && !dataset.record.ever_built();
  orders_[number] = {*control_.state->datasets().Use(dataset.id()), std::move(wanted),
                     std::move(done), suspect};
  // Loading TensorFlow takes far longer than most builds, and a death meanwhile is not the
  // dataset's doing.
  control_.pool.RunInGroup(dataset.id(), [this, number, engine = engine_, loops = control_.loops,
                                          graph = dataset.graph] {
    engine->WarmUp(*graph);
    loops->control().Post([this, number] {
      if (closed_) return;
      if (orders_.at(number).suspect) suspects_.push_back(number);
      if (!orders_.at(number).suspect || suspects_.size() == 1) Begin(number);
    });
  });
}

// A custom pipeline runs afresh for each unit, so one that batches its splits makes more elements.
bool SourceBuilder::KeepsCardinality(const DatasetTraits& traits) const {
  if (traits.keeps_cardinality || traits.kind == DatasetKind::kCustom)
    return traits.keeps_cardinality;
  return dynamic_cast<UnitEngine*>(engine_.get()) != nullptr &&
         (!traits.split_hazard.empty() || !control_.state->workers().HasStock());
}

bool SourceBuilder::ServesRanks(const RegisteredDataset& dataset) const {
  const WorkerTable& workers = control_.state->workers();
  if (workers.HasStock() && !workers.HasFeedline()) return false;
  if (dataset.traits.kind != DatasetKind::kCustom)
    return dynamic_cast<UnitEngine*>(engine_.get()) != nullptr;
  return !CustomDataset::FromGraph(*dataset.graph).value_or(CustomDataset()).repeats;
}

void SourceBuilder::Close() {
  closed_ = true;
  for (const auto& [number, order] : std::exchange(orders_, {})) {
    if (order.begun) control_.state->datasets().EndBuild(order.dataset->id(), Outcome::kAbandoned);
  }
}

void SourceBuilder::Begin(int64_t number) {
  if (closed_) return;
  Order& order = orders_.at(number);
  const absl::Status allowed = control_.state->datasets().BeginBuild(order.dataset->id());
  order.begun = allowed.ok();
  control_.journal.WhenDurable([this, number, allowed](const absl::Status& durable) {
    if (allowed.ok() && durable.ok()) {
      Run(number);
    } else {
      End(number, Outcome::kAbandoned, allowed.ok() ? durable : allowed);
    }
  });
}

void SourceBuilder::Run(int64_t number) {
  if (closed_) return;
  const RegisteredDataset& dataset = *orders_.at(number).dataset;
  control_.pool.RunInGroup(dataset.id(), [this, number, engine = engine_, loops = control_.loops,
                                          graph = dataset.graph, traits = dataset.traits,
                                          wanted = orders_.at(number).wanted] {
    loops->control().Post([this, number, built = Divide(engine, *graph, traits, wanted)]() mutable {
      const Outcome outcome = built.ok() ? Outcome::kBuilt : Outcome::kFailed;
      End(number, outcome, std::move(built));
    });
  });
}

void SourceBuilder::End(int64_t number, Outcome outcome, absl::StatusOr<Built> built) {
  if (closed_) return;
  Order order = std::move(orders_.extract(number).mapped());
  if (order.begun) control_.state->datasets().EndBuild(order.dataset->id(), outcome);
  if (order.suspect) {
    suspects_.pop_front();
    if (!suspects_.empty()) control_.loop().Post([this, next = suspects_.front()] { Begin(next); });
  }
  std::move(order.done)(std::move(built));
  control_.apply_effects();
}

}  // namespace feedline
