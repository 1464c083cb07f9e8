#pragma once

#include <uv.h>

#include <functional>
#include <memory>

#include "absl/log/absl_check.h"
#include "feedline/event_loop.h"
#include "reactor/loop/loop_sharing.h"
#include "simulation/world.h"

namespace feedline::simulation {

// A real EventLoop that runs on the test's thread, in the world's time.
class SimulatedLoop final : public Clock {
 public:
  explicit SimulatedLoop(World& world) : world_(world) {
    ABSL_CHECK_EQ(uv_loop_init(&uv_), 0);
    loop_ = std::make_shared<EventLoop>(&uv_, *this);
  }
  ~SimulatedLoop() override {
    loop_->Stop();
    // What they hold may read this clock as it goes.
    world_.DropEvents();
    uv_run(&uv_, UV_RUN_DEFAULT);
    ABSL_CHECK_EQ(uv_loop_close(&uv_), 0);
  }

  absl::Time Now() const override { return world_.now(); }
  const std::shared_ptr<EventLoop>& loop() const { return loop_; }

  // As World::RunUntil. Now and then the loop is slow, and the world's next event comes first.
  bool RunUntil(const std::function<bool()>& done, absl::Duration limit) {
    return world_.RunUntil(
        [&] {
          absl::Duration idle = LoopSharing::TakeTurn(*loop_);
          while (idle == absl::ZeroDuration() && !world_.OneIn(4))
            idle = LoopSharing::TakeTurn(*loop_);
          WakeAfter(idle);
          return done();
        },
        limit);
  }

  void Pass(absl::Duration time) {
    bool passed = false;
    world_.After(time, [&passed] { passed = true; });
    RunUntil([&passed] { return passed; }, absl::InfiniteDuration());
  }

 private:
  void WakeAfter(absl::Duration idle) {
    if (Now() + idle >= next_wake_) return;
    next_wake_ = Now() + idle;
    world_.After(idle, [this] {
      if (next_wake_ <= Now()) next_wake_ = absl::InfiniteFuture();
    });
  }

  World& world_;
  uv_loop_t uv_{};
  std::shared_ptr<EventLoop> loop_;
  absl::Time next_wake_ = absl::InfiniteFuture();
};

}  // namespace feedline::simulation
