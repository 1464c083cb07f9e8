#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "feedline/memory_budget.h"
#include "feedline/wire/tensor.pb.h"
#include "services/worker/production/element_source.h"
#include "simulation/world.h"

namespace feedline::simulation {

// Stands in for a Producer. It fills the queue with texts, at random times, once it is asked to.
// Create it with std::make_shared.
class PacedSource : public ElementSource, public std::enable_shared_from_this<PacedSource> {
 public:
  struct Options {
    std::shared_ptr<TaskMeter> meter;
    std::shared_ptr<MemoryBudget> budget;
    size_t max_bytes = 1;
    int slowest_us = 1;
  };

  void Demand() override { MakeNextSoon(); }
  void Hasten() override { MakeNextSoon(); }

  // Makes nothing before then.
  void PauseUntil(absl::Time time) { paused_until_ = std::max(paused_until_, time); }

 protected:
  PacedSource(World& world, const Options& options)
      : ElementSource(options.meter, options.max_bytes),
        world_(world),
        slowest_us_(options.slowest_us),
        account_(std::make_shared<MemoryBudget::Account>(options.budget)) {}

  // It may call Give once or close the queue. If it does neither, it runs again at the next Demand.
  virtual void MakeNext() = 0;

  // With `as_error`, the text is the message of the kind of error that takes an element's place.
  void Give(std::string text, bool as_error, Label label = {}) {
    Item item{as_error ? absl::StatusOr<EncodedElement>(absl::InvalidArgumentError(text))
                       : Encode(std::move(text)),
              /*pipeline_ran=*/true, std::move(label)};
    const size_t bytes = item.element.ok() ? item.element->memory_bytes() : 1;
    if (queue().Push(std::move(item), bytes)) MakeNextSoon();
  }

  World& world_;

 private:
  void OnRoom() override { MakeNextSoon(); }

  void MakeNextSoon() {
    if (queue().level().full || std::exchange(making_, true)) return;
    const absl::Duration pause = std::max(paused_until_ - world_.now(), absl::ZeroDuration());
    world_.After(pause + absl::Microseconds(world_.Below(slowest_us_)), [weak = weak_from_this()] {
      const auto self = weak.lock();
      if (self == nullptr || !self->queue().end().ok()) return;
      self->making_ = false;
      self->world_.now() < self->paused_until_ ? self->MakeNextSoon() : self->MakeNext();
    });
  }

  EncodedElement Encode(std::string content) {
    const auto text = std::make_shared<std::string>(std::move(content));
    const auto size = static_cast<int64_t>(text->size());
    return {BareElement{{.components = {{wire::DT_UINT8, {size}, {*text}}}, .owner = text},
                        ElementFormat::kUncompressed,
                        elements_made_++,
                        text->size()},
            account_->Overdraw(0)};
  }

  const int slowest_us_;
  const std::shared_ptr<MemoryBudget::Account> account_;
  absl::Time paused_until_ = absl::InfinitePast();
  int64_t elements_made_ = 0;
  bool making_ = false;
};

}  // namespace feedline::simulation
