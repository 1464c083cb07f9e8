#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "feedline/wire/tensor.pb.h"
#include "simulation/dispatcher/model_dispatcher.h"

namespace feedline::simulation {

// Every element is the number of one split.
struct ModelPipeline {
  int64_t size = 0;
  int64_t passes = 1;
  // It holds back this many elements until its input ends, as a shuffle does.
  size_t buffer = 0;
};

// One run of a worker process, Feedline's or TensorFlow's. Create it with std::make_shared.
class ModelWorker : public std::enable_shared_from_this<ModelWorker> {
 public:
  static constexpr int64_t kNothing = -1;
  static constexpr int64_t kEnd = -2;

  ModelWorker(World& world, ModelDispatcher& dispatcher, ModelPipeline pipeline,
              std::string address, bool is_feedline)
      : world_(world),
        dispatcher_(dispatcher),
        pipeline_(pipeline),
        address_(std::move(address)),
        is_feedline_(is_feedline) {}

  void Start(bool is_restart) {
    // Importing TensorFlow takes seconds.
    if (is_restart && !is_feedline_) frozen_until = world_.now() + absl::Seconds(3);
    world_.Every(absl::Seconds(1), [self = shared_from_this()] {
      if (self->responsive()) self->Beat();
      return self->alive;
    });
  }

  bool responsive() const { return alive && world_.now() >= frozen_until; }
  bool is_feedline() const { return is_feedline_; }
  bool draining() const { return draining_; }

  void Add(const wire::TaskDef& definition) {
    if (responsive() && !draining_ && !tasks_.contains(definition.task_id()))
      tasks_[definition.task_id()] = std::make_shared<Task>(definition);
  }

  void Drain() {
    if (!responsive() || !is_feedline_ || std::exchange(draining_, true)) return;
    for (const auto& [id, task] : tasks_) {
      if (!task->started || task->definition.has_num_consumers())
        End(task, wire::TaskReport::ABANDONED);
    }
  }

  // A trainer's read: an element, kNothing or kEnd.
  int64_t Read(int64_t task_id) {
    const auto found = tasks_.find(task_id);
    if (!responsive() || found == tasks_.end()) return kNothing;
    const std::shared_ptr<Task> task = found->second;
    if (task->ending.has_value())
      return task->ending == wire::TaskReport::ABANDONED ? kNothing : kEnd;
    task->started = true;
    Fill(task);
    if (task->held.size() <= (input_ended(*task) ? 0 : pipeline_.buffer)) {
      if (!input_ended(*task)) return kNothing;
      End(task, task->interrupted ? wire::TaskReport::FLUSHED : wire::TaskReport::ENDED);
      return kEnd;
    }
    std::swap(task->held.front(), task->held[world_.Below(static_cast<int>(task->held.size()))]);
    const int64_t element = task->held.front();
    task->held.pop_front();
    return element;
  }

  bool alive = true;
  absl::Time frozen_until;

 private:
  struct Task {
    wire::TaskDef definition;
    std::deque<int64_t> held;
    int64_t pass = 0;
    int64_t position = 0;
    int64_t received = 0;
    // Replies to any other attempt are ignored.
    int attempt = 0;
    std::optional<absl::Time> asking_since;
    int asked_in_life = 0;
    bool started = false;
    bool interrupted = false;
    std::optional<wire::TaskReport::Event> ending;
  };
  using TaskPtr = std::shared_ptr<Task>;

  bool input_ended(const Task& task) const {
    return task.pass == pipeline_.passes || task.interrupted;
  }

  static int64_t NumberOf(const Split& split) {
    wire::Tensor tensor;
    ABSL_CHECK(tensor.ParseFromString(split));
    int64_t number = 0;
    std::memcpy(&number, tensor.tensor_content().data(), sizeof(number));
    return number;
  }

  static void Receive(Task& task, const wire::GetSplitResponse& dealt) {
    task.asking_since.reset();
    if (dealt.revoked()) {
      task.ending = wire::TaskReport::ABANDONED;
    } else if (dealt.end_of_splits()) {
      ++task.pass;
    } else {
      ++task.received;
      task.held.push_back(NumberOf(dealt.split()));
    }
  }

  void Fill(const TaskPtr& task) {
    const wire::TaskDef& definition = task->definition;
    while (task->held.size() <= pipeline_.buffer && !input_ended(*task)) {
      if (definition.num_split_providers() == 0) {
        const int64_t next = task->position++ * std::max<int64_t>(definition.num_workers(), 1) +
                             definition.worker_index();
        if (next < pipeline_.size) task->held.push_back(next);
        if (next >= pipeline_.size) task->pass = pipeline_.passes;
      } else if (draining_ && !task->asking_since.has_value()) {
        task->interrupted = true;
      } else {
        is_feedline_ ? AskRepeatably(task) : AskOnce(task);
        return;
      }
    }
  }

  void AskRepeatably(const TaskPtr& task) {
    if (task->asking_since.has_value() &&
        world_.now() - *task->asking_since < absl::Milliseconds(300))
      return;
    task->asking_since = world_.now();
    wire::GetSplitRequest request;
    request.set_iteration_id(task->definition.iteration_id());
    request.set_repetition(task->pass);
    request.set_task_id(task->definition.task_id());
    request.set_worker_uid(uid_);
    request.set_splits_received(task->received);
    const auto on_reply = [task, attempt = ++task->attempt](const auto& dealt) {
      if (attempt == task->attempt && task->asking_since.has_value() && dealt.ok())
        Receive(*task, *dealt);
    };
    world_.Send([&world = world_, &dispatcher = dispatcher_, request, on_reply] {
      dispatcher.Handle([&](DispatcherState& state) {
        state.GetSplit(request, dispatcher.Park([&world, on_reply](const auto& dealt) {
          world.Send([on_reply, dealt] { on_reply(dealt); });
        }),
                       world.now());
      });
    });
  }

  // A stock worker waits on its connection, and asks again only if that breaks.
  void AskOnce(const TaskPtr& task) {
    if (!dispatcher_.up() ||
        (task->asking_since.has_value() && task->asked_in_life == dispatcher_.life()))
      return;
    task->asking_since = world_.now();
    task->asked_in_life = dispatcher_.life();
    wire::GetSplitRequest request;
    request.set_iteration_id(task->definition.iteration_id());
    request.set_repetition(task->pass);
    dispatcher_.Handle([&](DispatcherState& state) {
      state.GetSplit(request, dispatcher_.Park([task](const auto& dealt) {
        task->asking_since.reset();
        if (dealt.ok()) Receive(*task, *dealt);
      }),
                     world_.now());
    });
  }

  void End(const TaskPtr& task, wire::TaskReport::Event event) {
    if (task->ending.has_value()) return;
    task->ending = event;
    if (event != wire::TaskReport::ENDED ||
        (is_feedline_ && task->definition.num_split_providers() > 0)) {
      Report(task, event);
      return;
    }
    wire::WorkerUpdateRequest update;
    update.set_worker_address(address_);
    update.add_updates()->set_task_id(task->definition.task_id());
    update.mutable_updates(0)->set_completed(true);
    Deliver([update, &world = world_](DispatcherState& state) {
      state.WorkerUpdate(update, world.now());
      return wire::TaskReportResponse();
    });
  }

  void Report(const TaskPtr& task, wire::TaskReport::Event event) {
    wire::TaskReport report;
    report.set_task_id(task->definition.task_id());
    report.set_worker_uid(uid_);
    report.set_event(event);
    Deliver([report, &world = world_](DispatcherState& state) {
      return Must(state.ReportTask(report, world.now()));
    });
  }

  void Deliver(const std::function<wire::TaskReportResponse(DispatcherState&)>& answer) {
    ++reports_under_way_;
    world_.Every(absl::Milliseconds(400), [self = shared_from_this(), answer,
                                           arrived = std::make_shared<bool>()] {
      if (*arrived || !self->responsive()) return !*arrived && self->alive;
      self->dispatcher_.Call(answer, [self, arrived](const wire::TaskReportResponse& /*response*/) {
        if (!std::exchange(*arrived, true)) --self->reports_under_way_;
      });
      return true;
    });
  }

  void Beat() {
    wire::WorkerHeartbeatRequest request;
    request.set_worker_address(address_);
    request.set_worker_uid(uid_);
    request.set_is_feedline(is_feedline_);
    if (is_feedline_) request.set_heartbeat_interval_ms(1000);
    for (const auto& [id, task] : tasks_) request.add_current_tasks(id);
    if (draining_) {
      alive = reports_under_way_ > 0 || std::ranges::any_of(tasks_, [](const auto& entry) {
                return !entry.second->ending.has_value();
              });
      request.set_intent(alive ? wire::WorkerHeartbeatRequest::DRAIN
                               : wire::WorkerHeartbeatRequest::LEAVE);
    }
    dispatcher_.Call(
        [request, &world = world_](DispatcherState& state) {
          return state.WorkerHeartbeat(request, world.now());
        },
        [self = shared_from_this(), beat = ++beats_](const auto& response) {
          if (!response.ok() || beat != self->beats_) return;
          for (const wire::TaskDef& task : response->new_tasks()) self->Add(task);
          for (const int64_t id : response->tasks_to_delete()) self->tasks_.erase(id);
        });
  }

  World& world_;
  ModelDispatcher& dispatcher_;
  const ModelPipeline pipeline_;
  const std::string address_;
  const bool is_feedline_;
  const int64_t uid_ = is_feedline_ ? absl::ToUnixNanos(world_.now()) : -1;
  std::map<int64_t, TaskPtr> tasks_;
  int beats_ = 0;
  int reports_under_way_ = 0;
  bool draining_ = false;
};

}  // namespace feedline::simulation
