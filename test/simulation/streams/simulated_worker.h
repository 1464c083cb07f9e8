#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "services/worker/streams/first_come_stream_server.h"
#include "simulation/streams/paced_source.h"
#include "simulation/streams/simulated_port.h"

namespace feedline::simulation {

// Stands in for a pipeline. It makes the numbers from `first` to before `last`, each as an element
// or, now and then, as an error whose message is the number.
class NumberSource final : public PacedSource {
 public:
  NumberSource(World& world, const Clock& clock, const std::shared_ptr<MemoryBudget>& budget,
               int64_t first, int64_t last)
      : PacedSource(
            world,
            {.meter = std::make_shared<TaskMeter>(first, clock, std::make_shared<WorkTotals>()),
             .budget = budget,
             .max_bytes = 1 + static_cast<size_t>(world.OneIn(2) ? 0 : world.Below(200'000)),
             .slowest_us = world.OneIn(2) ? 100 : 30'000}),
        next_(first),
        last_(last) {}

 private:
  void MakeNext() override {
    if (next_ == last_) {
      queue().Close(absl::OutOfRangeError(""));
      return;
    }
    std::string text = absl::StrCat(next_++);
    const bool as_error = world_.OneIn(50);
    if (!as_error) text.resize(text.size() + world_.Below(most_padding_), ' ');
    Give(std::move(text), as_error);
  }

  const int most_padding_ = world_.OneIn(4) ? 20'000 : 10;
  int64_t next_;
  const int64_t last_;
};

// One run of a worker process with one first-come task. All that serves its streams is real.
class SimulatedWorker {
 public:
  SimulatedWorker(World& world, const SimulatedLoop& loop, int64_t first, int64_t last)
      : first(first),
        last(last),
        port_(world, loop, /*uid=*/first,
              [this](const auto& stream, auto open) { server_->Accept(stream, std::move(open)); }),
        source_(std::make_shared<NumberSource>(world, loop, port_.budget(), first, last)),
        server_(std::make_shared<FirstComeStreamServer>(
            TaskContext{loop.loop(), port_.budget(), source_}, [this] { completed = true; })) {}

  void Accept(std::unique_ptr<ConnectionToReader> connection) {
    port_.Accept(std::move(connection));
  }

  void Stop() {
    source_->queue().Abort(absl::CancelledError());
    server_->Cancel(absl::CancelledError());
  }

  size_t bytes_held() const { return port_.budget()->used(); }
  // Whether it has room for all its elements, and some that it has never dealt.
  bool has_more() const {
    const ElementSource::Queue::Level level = source_->queue().level();
    return port_.budget()->limit() == SimulatedPort::kAmpleMemory &&
           (!level.closed || level.items > 0);
  }

  const int64_t first;
  const int64_t last;
  // It has told the dispatcher that all its elements were delivered.
  bool completed = false;

 private:
  SimulatedPort port_;
  const std::shared_ptr<NumberSource> source_;
  const std::shared_ptr<FirstComeStreamServer> server_;
};

}  // namespace feedline::simulation
