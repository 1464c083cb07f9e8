#pragma once

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "client/epoch/task_set.h"
#include "simulation/streams/simulated_loop.h"
#include "support/testing.h"

namespace feedline::simulation {

// One reader of a shared epoch. Its links, credit and inbox are real. The test takes the place of
// its session with the dispatcher.
class SimulatedReader {
 public:
  static constexpr int64_t kNotYet = -1;
  static constexpr int64_t kEnd = -2;

  using Dial = decltype(ClientRuntime::Options::dial);

  SimulatedReader(World& world, SimulatedLoop& loop, Dial dial)
      : world_(world),
        // The runtime's gRPC channels are never used, so nothing is sent to this address.
        runtime_(Must(ClientRuntime::Create(
            {"127.0.0.1:1"}, {.host_loop = loop.loop().get(), .dial = std::move(dial)}))),
        inbox_(loop),
        context_{*runtime_,
                 inbox_,
                 {.job_name = "shared",
                  .any_worker = true,
                  .transport = "stream",
                  .buffer_bytes = world.OneIn(3) ? 1 + world.Below(20'000) : 64 << 20,
                  .buffer_elements = world.OneIn(3) ? 1 + world.Below(8) : 0}},
        tasks_(MakeFirstComeTasks(context_, [] {})) {}

  void Hear(const wire::ClientHeartbeatResponse& news) {
    if (closing_ || std::exchange(finished_, news.iteration_finished())) return;
    tasks_->Update(news);
  }

  // The trainer's step: a number, kNotYet or kEnd.
  int64_t Take() {
    Tensors element;
    const absl::StatusOr<Reader::Step> step = inbox_.Take(element, absl::ZeroDuration());
    if (step.ok() && *step != Reader::Step::kElement)
      return *step == Reader::Step::kEnd ? kEnd : kNotYet;
    int64_t number = 0;
    if (absl::SimpleAtoi(step.ok() ? std::string(element[0].data) : step.status().message(),
                         &number))
      return number;
    world_.Expect(false, absl::StrCat("a reader failed: ", step.status().ToString()));
    return kEnd;
  }

  // As Reader::Close. The result expires when every worker has taken back what the reader held.
  std::weak_ptr<const void> Close() {
    closing_ = true;
    inbox_.Abort(absl::CancelledError());
    const Scope::Hold hold = std::make_shared<int>();
    tasks_->Leave(hold);
    return hold;
  }

 private:
  World& world_;
  const std::shared_ptr<ClientRuntime> runtime_;
  Inbox inbox_;
  const ReaderContext context_;
  const std::unique_ptr<TaskSet> tasks_;
  bool closing_ = false;
  bool finished_ = false;
};

}  // namespace feedline::simulation
