#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "absl/log/absl_log.h"
#include "client/epoch/slow_task_watch.h"
#include "client/epoch/step_buffer.h"
#include "client/epoch/task_set.h"
#include "client/links/lane_link.h"
#include "units/lanes/placement.h"
#include "units/reading.h"

namespace feedline {
namespace {

// One step for the trainer, one that is not sure yet, and the one that makes it so.
constexpr int64_t kLeastStepsAhead = 3;
constexpr size_t kMostMarksAhead = size_t{1} << 16U;
// After sending requests, the links let more gather. Each link costs a message, and so adds time.
constexpr absl::Duration kGatheringForALink = absl::Microseconds(500);
constexpr absl::Duration kShortestGathering = absl::Milliseconds(1);
constexpr absl::Duration kLongestGathering = absl::Milliseconds(8);
// A request for this much is worth its message.
constexpr size_t kFullRequestBytes = size_t{1} << 20U;
constexpr absl::Duration kTakingDelay = absl::Milliseconds(5);
// A rank asks for a horizon that it reaches in about this time. New workers wait as long for lanes.
constexpr absl::Duration kHorizonTime = absl::Seconds(4);
constexpr int64_t kLeastHorizonSteps = 8;
constexpr int64_t kMostHorizonSteps = int64_t{1} << 30U;

class LaneTasks final : public TaskSet, Sequence::Listener, LaneLink::Owner {
 public:
  LaneTasks(const ReaderContext& context, std::function<void()> on_report)
      : context_(context),
        on_report_(std::move(on_report)),
        scope_(context.runtime),
        buffer_(context.inbox, scope_.Bind([this](bool urgent) { OnTaken(urgent); })) {}

  absl::Status Begin(const wire::UnitTerms& terms) override {
    FL_ASSIGN_OR_RETURN(plan_, FromWire(terms.plan()));
    FL_ASSIGN_OR_RETURN(TakenRecords taken, TakenAtStart(plan_, context_));
    const ReadOptions& options = context_.options;
    Course course(plan_, std::move(taken),
                  /*uses_all_lanes=*/!options.ordered || options.lanes > 0);
    if (context_.start.has_leg() && !course.Restore(context_.start.leg()))
      return DamagedStateError();
    Sequence::Listener& listener = *this;
    sequence_ = std::make_unique<Sequence>(plan_, terms.reading(), options.rank, std::move(course),
                                           listener);
    return absl::OkStatus();
  }

  void Update(const wire::ClientHeartbeatResponse& news) override {
    if (sequence_ == nullptr) {
      // Otherwise the epoch runs on splits, and so was begun by a reader without a rank.
      context_.inbox.Finish(
          news.iteration_finished()
              ? absl::OkStatus()
              : absl::InvalidArgumentError("The epoch's first reader has no rank. Give one to all "
                                           "readers of the job, or choose another job_name."));
      return;
    }
    report_is_out_ = false;
    slow_task_ = 0;
    sequence_->Follow(news.schedule());
    if (!news.schedule().changes().empty()) lanes_ = news.schedule().changes().rbegin()->lanes();
    routes_.clear();
    usable_tasks_.clear();
    for (const wire::TaskInfo& task : news.task_info()) {
      routes_[task.task_id()] = GrpcAddressOf(task);
      if (std::ranges::count(news.schedule().slow_tasks(), task.task_id()) == 0)
        usable_tasks_.push_back(task.task_id());
    }
    if (usable_tasks_.empty() && !routes_.empty()) usable_tasks_.push_back(routes_.begin()->first);
    PlaceLinks();
    OnProgress();
    if (!std::exchange(ticking_, true)) Tick();
  }

  void Describe(wire::ClientHeartbeatRequest& heartbeat) override {
    if (sequence_ == nullptr) return;
    *heartbeat.mutable_rank() = Report();
    report_is_out_ = has_urgent_report();
    if (!report_is_out_) return;
    // The dispatcher must not hold it back.
    heartbeat.clear_known_edition();
    heartbeat.mutable_rank()->set_slow_task(slow_task_);
    if (needs_horizon()) heartbeat.mutable_rank()->set_wanted_horizon(ChooseHorizon());
  }

  void DescribeParting(wire::IterationClientId& release) override {
    if (sequence_ != nullptr) *release.mutable_rank() = Report();
  }

  bool idle() const override { return routes_.empty(); }

  std::string UnreachedWorker() const override {
    const LaneLink* link = AwaitedLink();
    return link == nullptr || link->task_id() == 0 || link->reached() ? "" : link->address();
  }

  void Leave(const Scope::Hold& /*hold*/) override {
    stopped_ = true;
    for (auto& [id, link] : links_) link->Leave();
  }

  absl::Status Save(stored::ReaderState& state) override {
    const int64_t steps = buffer_.CountSteps();
    if (steps == 0) return absl::OkStatus();
    sequence_->OnTaken(steps);
    *state.mutable_resumption()->mutable_taken() = sequence_->taken().taken().Encode();
    *state.mutable_leg() = sequence_->taken().Save();
    if (context_.options.ordered) state.set_ordered_lanes(lanes_);
    return absl::OkStatus();
  }

 private:
  // The leg and the lane.
  using LaneId = std::pair<int64_t, int64_t>;

  void OnShare(const Sequence::Share& share) override {
    buffer_.Expect(share);
    unrequested_bytes_ += share.bytes;
    links_.at({share.leg, share.lane})->Want(share);
  }

  void OnWithdrawn(int64_t step) override {
    buffer_.Withdraw(step);
    for (auto& [id, link] : links_) link->Withdraw(step);
  }

  void OnLeg() override {
    for (int64_t lane = 0; lane < sequence_->course().lanes(); ++lane) {
      if (!sequence_->course().IsRunning(lane)) continue;
      LaneLink::Owner& owner = *this;
      links_[{sequence_->leg(), lane}] =
          std::make_unique<LaneLink>(context_, *sequence_, lane, owner);
    }
    PlaceLinks();
  }

  void OnElement(int64_t step, ReceivedElement element) override {
    buffer_.Fill(step, std::move(element));
  }

  void OnFailure(const absl::Status& error) override {
    context_.inbox.Finish(error);
    Leave(nullptr);
  }

  void OnTaken(bool urgent) {
    if (urgent) {
      OnProgress();
    } else {
      taking_ = context_.loop().StartTimer(kTakingDelay, [this] { OnProgress(); });
    }
  }

  void OnProgress() override {
    if (stopped_) return;
    const int64_t steps_taken = buffer_.CountSteps();
    sequence_->OnTaken(steps_taken);
    while (HasRoom(steps_taken) && sequence_->Advance()) {
    }
    buffer_.Release(sequence_->sure_steps());
    const std::optional<absl::Status>& outcome = sequence_->outcome();
    if (outcome.has_value() && !finished_ && !awaits_element()) {
      finished_ = outcome->ok();
      context_.inbox.Finish(*outcome);
      if (!finished_) Leave(nullptr);
      LogRemainder();
    }
    if (!report_is_out_ && has_urgent_report()) {
      // By then the next heartbeat may have left anyway.
      scope_.Bind([this] {
        if (!report_is_out_ && has_urgent_report()) on_report_();
      })();
    }
    if (HasGatheredEnough(steps_taken) && std::exchange(gathering_, false)) {
      gathering_timer_ = {};
      flush_is_due_ = false;
    }
    if (!std::exchange(flush_is_due_, true) && !gathering_) scope_.Bind([this] { FlushLinks(); })();
  }

  bool HasGatheredEnough(int64_t steps_taken) const {
    return unrequested_bytes_ > links_.size() * kFullRequestBytes ||
           (!HasRoom(steps_taken) && unrequested_bytes_ > buffer_.bytes() / 4);
  }

  bool HasRoom(int64_t steps_taken) const {
    const ReadOptions& options = context_.options;
    return sequence_->step() - steps_taken < kLeastStepsAhead ||
           (std::cmp_less(buffer_.bytes(), options.buffer_bytes) &&
            (options.buffer_elements == 0 ||
             std::cmp_less(buffer_.size(), options.buffer_elements)) &&
            sequence_->backlog() < kMostMarksAhead);
  }

  // Whether the trainer's next element is known, and has yet to arrive.
  bool awaits_element() const {
    return buffer_.next() != nullptr && buffer_.next()->step < sequence_->sure_steps();
  }

  // The link without which the trainer can get no further element.
  const LaneLink* AwaitedLink() const {
    if (sequence_ == nullptr || stopped_) return nullptr;
    if (awaits_element()) return links_.at({buffer_.next()->leg, buffer_.next()->lane}).get();
    const std::optional<int64_t> lane = sequence_->awaited_lane();
    return lane.has_value() ? links_.at({sequence_->leg(), *lane}).get() : nullptr;
  }

  void FlushLinks() {
    gathering_ = std::exchange(flush_is_due_, false) && !stopped_;
    if (!gathering_) return;
    unrequested_bytes_ = 0;
    gathering_timer_ = context_.loop().StartTimer(
        std::clamp(std::ssize(links_) * kGatheringForALink, kShortestGathering, kLongestGathering),
        [this] { FlushLinks(); });
    const LaneLink* awaited = context_.inbox.starved() ? AwaitedLink() : nullptr;
    const int64_t oldest_leg = sequence_->oldest_leg_in_use();
    for (auto& [id, link] : links_) {
      if (id.first < oldest_leg && !link->has_wants()) link->Leave();
      link->Flush(/*waiting=*/link.get() == awaited);
    }
    std::erase_if(links_, [](const auto& entry) { return entry.second->left(); });
  }

  // Earlier legs have only a few elements left, so their lanes stay where they are if they can.
  void PlaceLinks() {
    std::vector<int64_t> lanes;
    for (const auto& [id, link] : links_) {
      if (id.first == sequence_->leg()) lanes.push_back(id.second);
    }
    const std::vector<int64_t> places = PlaceLanes(lanes, usable_tasks_);
    auto next_place = places.begin();
    for (auto& [id, link] : links_) {
      int64_t task = link->task_id();
      if (usable_tasks_.empty()) {
        task = 0;
      } else if (id.first == sequence_->leg()) {
        task = *next_place++;
      } else if (std::ranges::count(usable_tasks_, task) == 0) {
        task = usable_tasks_[id.second % usable_tasks_.size()];
      }
      if (task != link->task_id())
        link->MoveTo(RouteOf(task), /*died=*/!routes_.contains(link->task_id()));
    }
  }

  std::optional<TaskRoute> RouteOf(int64_t task) const {
    if (task == 0) return std::nullopt;
    const std::string& address = routes_.at(task);
    return TaskRoute{task, address, context_.runtime.WorkerChannel(address)};
  }

  void Tick() {
    if (stopped_ || finished_) return;
    tick_ = context_.loop().StartTimer(SlowTaskWatch::kTick, [this] { Tick(); });
    const LaneLink* awaited = context_.inbox.starved() ? AwaitedLink() : nullptr;
    absl::Duration start_time;
    for (const auto& [id, link] : links_) {
      if (awaited != nullptr && link->task_id() != awaited->task_id())
        start_time = std::max(start_time, link->start_time());
    }
    const int64_t culprit =
        awaited != nullptr && HoldsUpAllOthers(*awaited) ? awaited->task_id() : 0;
    last_awaited_ = {awaited, awaited == nullptr ? 0 : awaited->progress()};
    if (slow_task_watch_.OnTick(culprit, start_time)) slow_task_ = culprit;
    OnProgress();
  }

  bool HoldsUpAllOthers(const LaneLink& awaited) const {
    if (awaited.still_limited() || usable_tasks_.size() < 2) return false;
    bool some_are_limited = false;
    for (const auto& [id, link] : links_) {
      if (link->task_id() == awaited.task_id() || !link->is_needed()) continue;
      if (!link->limited()) return false;
      some_are_limited = true;
    }
    // A lane that has more to do than the others is not slow, as long as it moves.
    return (some_are_limited && sequence_->course().visits_all_lanes()) ||
           last_awaited_ == std::pair(&awaited, awaited.progress());
  }

  bool needs_horizon() const {
    return !sequence_->outcome().has_value() && (!routes_.empty() || !ticking_) &&
           sequence_->horizon() - sequence_->step() <= horizon_steps_ / 2;
  }
  bool has_urgent_report() const { return needs_horizon() || slow_task_ != 0; }

  int64_t ChooseHorizon() {
    const absl::Time now = context_.loop().Now();
    const absl::Duration lasted = now - std::exchange(horizon_asked_, now);
    if (lasted > kHorizonTime) horizon_steps_ /= 2;
    if (lasted < kHorizonTime / 8 && sequence_->step() > 0) horizon_steps_ *= 4;
    horizon_steps_ = std::clamp(horizon_steps_, kLeastHorizonSteps, kMostHorizonSteps);
    return sequence_->step() + horizon_steps_;
  }

  wire::RankReport Report() const {
    wire::RankReport report;
    report.set_rank(context_.options.rank);
    report.set_step(sequence_->step());
    report.set_padded(sequence_->padded());
    report.set_dropped(sequence_->dropped());
    report.set_finished(finished_);
    return report;
  }

  void LogRemainder() const {
    ABSL_LOG_IF_FIRST_N(WARNING,
                        context_.options.rank == 0 && sequence_->padded() > 0 &&
                            context_.options.remainder == Remainder::kSpread,
                        1)
        << "The epoch's last elements could not be divided among the ranks, so "
        << sequence_->padded()
        << " were repeated. To repeat none, batch in the pipeline, or choose another remainder.";
  }

  const ReaderContext& context_;
  const std::function<void()> on_report_;
  Scope scope_;
  StepBuffer buffer_;
  UnitPlan plan_;
  // Null for an epoch that had ended before this reader came.
  std::unique_ptr<Sequence> sequence_;
  std::map<LaneId, std::unique_ptr<LaneLink>> links_;
  bool finished_ = false;
  bool stopped_ = false;

  // The listed tasks' addresses.
  std::map<int64_t, std::string> routes_;
  std::vector<int64_t> usable_tasks_;
  int64_t lanes_ = 0;
  int64_t horizon_steps_ = kLeastHorizonSteps;
  absl::Time horizon_asked_ = context_.loop().Now();
  bool report_is_out_ = false;

  SlowTaskWatch slow_task_watch_;
  // At the last tick, with its progress then.
  std::pair<const LaneLink*, int64_t> last_awaited_;
  int64_t slow_task_ = 0;

  size_t unrequested_bytes_ = 0;
  bool flush_is_due_ = false;
  bool gathering_ = false;
  bool ticking_ = false;
  EventLoop::Timer gathering_timer_;
  EventLoop::Timer taking_;
  EventLoop::Timer tick_;
};

}  // namespace

std::unique_ptr<TaskSet> MakeLaneTasks(const ReaderContext& context,
                                       std::function<void()> on_report) {
  return std::make_unique<LaneTasks>(context, std::move(on_report));
}

}  // namespace feedline
