#include "services/dispatcher/effects/source_builder.h"

#include <utility>

namespace feedline {

void SourceBuilder::Build(const RegisteredDataset& dataset, Done done) {
  if (closed_) return;
  const int64_t number = orders_taken_++;
  const bool suspect = dataset.record.crashes() > 0 && !dataset.record.ever_built();
  orders_[number] = {*control_.state->datasets().Use(dataset.id()), std::move(done), suspect};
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
                                          graph = dataset.graph] {
    loops->control().Post([this, number, sources = engine->MakeSplitSources(*graph)]() mutable {
      const Outcome outcome = sources.ok() ? Outcome::kBuilt : Outcome::kFailed;
      End(number, outcome, std::move(sources));
    });
  });
}

void SourceBuilder::End(int64_t number, Outcome outcome, absl::StatusOr<SplitSources> sources) {
  if (closed_) return;
  Order order = std::move(orders_.extract(number).mapped());
  if (order.begun) control_.state->datasets().EndBuild(order.dataset->id(), outcome);
  if (order.suspect) {
    suspects_.pop_front();
    if (!suspects_.empty()) control_.loop().Post([this, next = suspects_.front()] { Begin(next); });
  }
  std::move(order.done)(std::move(sources));
  control_.apply_effects();
}

}  // namespace feedline
