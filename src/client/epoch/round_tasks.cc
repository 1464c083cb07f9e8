#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/epoch/task_set.h"
#include "client/links/round_link.h"

namespace feedline {
namespace {

// Every consumer, TensorFlow's among them, must visit the same tasks in the same order: in each
// round, those that have started by then, in the order in which they were first listed.
class RoundTasks final : public TaskSet {
 public:
  explicit RoundTasks(const ReaderContext& context)
      : context_(context),
        scope_(context.runtime),
        queue_(std::make_shared<Inbox::LinkQueue>(
            scope_.Bind([this](bool /*urgent*/) { Advance(); }))) {}

  void Update(const wire::ClientHeartbeatResponse& news) override {
    if (news.iteration_finished()) Stop(absl::OkStatus());
    if (stopped_) return;
    if (!news.has_block_round()) {
      blocked_round_.reset();
    } else if (round_ < news.block_round()) {
      blocked_round_ = news.block_round();
    }
    absl::flat_hash_map<int64_t, const wire::TaskInfo*> listed;
    for (const wire::TaskInfo& info : news.task_info()) listed[info.task_id()] = &info;
    for (const auto& [place, task] : tasks_) {
      if (const absl::Status whole = task.link->CheckWorker(listed.contains(task.id));
          !whole.ok()) {
        Stop(whole);
        return;
      }
    }
    std::erase_if(tasks_, [&listed](const auto& entry) {
      const Task& task = entry.second;
      const auto info = listed.extract(task.id);
      info.empty() ? task.link->Retire() : task.link->SetAbsent(info.mapped()->worker_is_absent());
      return info.empty();
    });
    for (const wire::TaskInfo& info : news.task_info()) {
      if (!listed.contains(info.task_id())) continue;
      auto link = std::make_unique<RoundLink>(context_, RouteTo(info, news, context_));
      link->SetAbsent(info.worker_is_absent());
      tasks_.emplace(places_++, Task{info.task_id(), info.starting_round(), std::move(link)});
    }
    Advance();
  }

  void Describe(wire::ClientHeartbeatRequest& heartbeat) override {
    heartbeat.set_current_round(round_);
    if (blocked_round_.has_value()) heartbeat.set_blocked_round(*blocked_round_);
  }

  bool idle() const override { return tasks_.empty(); }

  // Every round waits for every worker.
  std::string UnreachedWorker() const override {
    for (const auto& [place, task] : tasks_) {
      if (task.link->unreached()) return task.link->address();
    }
    return "";
  }

 private:
  struct Task {
    int64_t id = 0;
    int64_t starting_round = 0;
    std::unique_ptr<RoundLink> link;
  };

  // One request's place in the order of delivery.
  struct Slot {
    bool answered = false;
    absl::StatusOr<std::optional<ReceivedElement>> outcome;
  };

  void Advance() {
    Deliver();
    const int64_t asked_for = context_.options.buffer_elements;
    const int64_t most_ahead = asked_for > 0 ? asked_for : std::ssize(tasks_) + 1;
    const int64_t waiting = delivered_ - context_.inbox.Report(*queue_);
    while (!stopped_ && waiting + std::ssize(slots_) < most_ahead && AskNext()) {
    }
  }

  // Returns false if the order cannot move on for now.
  bool AskNext() {
    if (round_ >= blocked_round_.value_or(INT64_MAX)) return false;
    const auto next = tasks_.lower_bound(next_place_);
    if (next == tasks_.end()) return BeginNextRound();
    const Task& task = next->second;
    if (task.link->busy()) return false;
    if (!task.link->retired() && round_ >= task.starting_round) {
      Slot& slot = slots_.emplace_back();
      task.link->Ask(round_, [this, &slot](absl::StatusOr<std::optional<ReceivedElement>> outcome) {
        slot = {true, std::move(outcome)};
        scope_.Bind([this] { Advance(); })();
      });
    }
    next_place_ = next->first + 1;
    // At once, so that a consumer's round does not depend on whether its buffer has room.
    if (std::next(next) == tasks_.end()) return BeginNextRound();
    return true;
  }

  bool BeginNextRound() {
    if (next_place_ > 0) ++round_;
    next_place_ = 0;
    int64_t first_start = INT64_MAX;
    for (const auto& [place, task] : tasks_) {
      if (!task.link->retired()) first_start = std::min(first_start, task.starting_round);
    }
    if (first_start == INT64_MAX) return false;
    round_ = std::max(round_, std::min(first_start, blocked_round_.value_or(INT64_MAX)));
    return true;
  }

  void Deliver() {
    for (; !stopped_ && !slots_.empty() && slots_.front().answered; slots_.pop_front()) {
      absl::StatusOr<std::optional<ReceivedElement>>& outcome = slots_.front().outcome;
      if (!outcome.ok()) {
        Stop(outcome.status());
      } else if (std::optional<ReceivedElement>& received = *outcome; received.has_value()) {
        ++delivered_;
        context_.inbox.Push(queue_, *std::move(received));
      }
    }
  }

  void Stop(const absl::Status& outcome) {
    stopped_ = true;
    tasks_.clear();
    context_.inbox.Finish(outcome);
  }

  const ReaderContext& context_;
  Scope scope_;
  const std::shared_ptr<Inbox::LinkQueue> queue_;
  std::deque<Slot> slots_;
  int64_t delivered_ = 0;
  bool stopped_ = false;

  // By their place in each round.
  std::map<uint64_t, Task> tasks_;
  uint64_t places_ = 0;
  uint64_t next_place_ = 0;
  int64_t round_ = 0;
  // The consumers are agreeing on new tasks, and this one has promised to stop before this round.
  std::optional<int64_t> blocked_round_;
};

}  // namespace

std::unique_ptr<TaskSet> MakeRoundTasks(const ReaderContext& context) {
  return std::make_unique<RoundTasks>(context);
}

}  // namespace feedline
