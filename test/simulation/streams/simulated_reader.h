#pragma once

#include <memory>
#include <string>
#include <utility>

#include "client/epoch/task_set.h"
#include "simulation/streams/simulated_loop.h"
#include "support/testing.h"

namespace feedline::simulation {

using Dial = decltype(ClientRuntime::Options::dial);

inline std::shared_ptr<ClientRuntime> NewSimulatedRuntime(const SimulatedLoop& loop, Dial dial) {
  // The runtime's gRPC channels are never used, so nothing is sent to this address.
  constexpr const char* kAddress = "127.0.0.1:1";
  // gRPC would otherwise start and stop with each history's channels.
  static const Channel kept = Credentials().Connect(kAddress);
  return Must(
      ClientRuntime::Create({kAddress}, {.host_loop = loop.loop().get(), .dial = std::move(dial)}));
}

// One reader of an epoch. Its links, credit and inbox are real. The test takes the place of its
// session with the dispatcher.
class SimulatedReader {
 public:
  SimulatedReader(World& world, SimulatedLoop& loop, std::shared_ptr<ClientRuntime> runtime,
                  std::string job_name = "shared")
      : runtime_(std::move(runtime)),
        inbox_(loop),
        context_{*runtime_, inbox_, RandomOptions(world, std::move(job_name))},
        tasks_(MakeFirstComeTasks(context_, [] {})) {}

  // A rank. `on_report` is as for MakeLaneTasks.
  SimulatedReader(SimulatedLoop& loop, std::shared_ptr<ClientRuntime> runtime, ReadOptions options,
                  stored::ReaderState start, std::function<void()> on_report)
      : runtime_(std::move(runtime)),
        inbox_(loop),
        context_{*runtime_, inbox_, std::move(options), {}, std::move(start)},
        tasks_(MakeLaneTasks(context_, std::move(on_report))) {}

  static ReadOptions RandomOptions(World& world, std::string job_name) {
    return {.job_name = std::move(job_name),
            .any_worker = true,
            .transport = "stream",
            .buffer_bytes = world.OneIn(3) ? 1 + world.Below(20'000) : 64 << 20,
            .buffer_elements = world.OneIn(3) ? 1 + world.Below(8) : 0};
  }

  Inbox& inbox() { return inbox_; }
  TaskSet& tasks() { return *tasks_; }

  void Hear(const wire::ClientHeartbeatResponse& news) {
    if (closing_ || std::exchange(finished_, news.iteration_finished())) return;
    tasks_->Update(news);
  }

  // The trainer's step. `text` gets an element's content, or the message of the error in its place.
  absl::StatusOr<Reader::Step> Take(std::string& text) {
    Tensors element;
    absl::StatusOr<Reader::Step> step = inbox_.Take(element, absl::ZeroDuration());
    if (absl::IsInvalidArgument(step.status()) && !inbox_.failed()) {
      text = step.status().message();
      return Reader::Step::kElement;
    }
    if (step.ok() && *step == Reader::Step::kElement) text = std::string(element[0].data);
    return step;
  }

  // As Reader::Close. Keeps `hold` while workers take back what the reader held.
  void Close(const Scope::Hold& hold) {
    closing_ = true;
    inbox_.Abort(absl::CancelledError());
    tasks_->Leave(hold);
  }

 private:
  const std::shared_ptr<ClientRuntime> runtime_;
  Inbox inbox_;
  const ReaderContext context_;
  const std::unique_ptr<TaskSet> tasks_;
  bool closing_ = false;
  bool finished_ = false;
};

}  // namespace feedline::simulation
