#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/log/absl_log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "services/worker/feeds/loop_feed.h"

namespace feedline {
namespace {

// How long a full round waits for its elements before the consumers move on to other workers.
constexpr absl::Duration kRoundPatience = absl::Milliseconds(100);
// A round that lacks consumers shows in the status after the first of these, and then in the log.
constexpr absl::Duration kLookInterval = absl::Milliseconds(500);
constexpr absl::Duration kFirstComplaint = absl::Seconds(5);
constexpr absl::Duration kReminderInterval = absl::Minutes(1);
// A round cannot be served in parts, so one of this size passes under any memory limit.
constexpr size_t kAlwaysAllowedRoundBytes = size_t{1} << 30U;
constexpr size_t kMostNamedConsumers = 20;

class RoundRobinFeed final : public LoopFeed {
 public:
  RoundRobinFeed(TaskContext context, int64_t num_consumers)
      : LoopFeed(
            std::move(context), /*in_rounds=*/true,
            absl::FailedPreconditionError(
                "Encountered end of sequence on a round-robin read iterator. Coordinated reads "
                "need an endless dataset: add .repeat() before distributing it.")),
        num_consumers_(num_consumers) {}

 private:
  struct Waiter {
    ElementReply reply;
    int64_t round;
    bool skipped_previous_round;
  };

  void OnRead(const wire::GetElementRequest& request, ElementReply reply) override {
    const int64_t consumer = request.consumer_index();
    const int64_t round = request.round_index();
    if (const absl::Status status = Check(consumer, round); !status.ok()) {
      std::move(reply).Fail(status);
      return;
    }
    // The reply may have been lost, so a consumer that asks again gets the same.
    if (round == current_round_) {
      SendShare(consumer, std::move(reply));
      return;
    }
    if (waiting_.empty()) WatchForLateness(context().loop->Now() + kFirstComplaint);
    TakeWaiter(consumer);
    waiting_.emplace(consumer, Waiter{std::move(reply), round, request.skipped_previous_round()});
    ++waiting_in_round_[round];
    PullNextRound();
    if (!due_round_.has_value()) DecideRound(request.allow_skip());
  }

  absl::Status Check(int64_t consumer, int64_t round) const {
    if (consumer < 0 || std::cmp_greater_equal(consumer, num_consumers_) || round < 0) {
      return absl::FailedPreconditionError(absl::StrCat(
          "Requesting data for consumer index ", consumer, " in round ", round,
          ", but the task is configured for only ", num_consumers_,
          " consumers. Give each a distinct consumer_index from 0 to ", num_consumers_ - 1, "."));
    }
    if (round < current_round_) {
      return absl::FailedPreconditionError(absl::StrCat(
          "Consumer ", consumer, " requested data for round ", round,
          ", but the current round has already reached ", current_round_,
          ". A consumer cannot rejoin a job: restart all of them under a new job_name."));
    }
    return round == current_round_ ? absl::OkStatus() : failure_;
  }

  void DecideRound(bool allow_skip) {
    if (waiting_.size() < num_consumers_) return;
    const int64_t lowest = waiting_in_round_.begin()->first;
    if (waiting_in_round_.size() > 1) {
      // A worker that was restarted may have served only some consumers their last round. The rest
      // must get what those got: a skip, or an element.
      const bool straddling = current_round_ < 0 && waiting_in_round_.rbegin()->first - 1 == lowest;
      if (!straddling) return;
      allow_skip = false;
      if (std::ranges::any_of(waiting_, [lowest](const auto& entry) {
            return entry.second.round > lowest && entry.second.skipped_previous_round;
          })) {
        OpenRound(lowest, {});
        return;
      }
    }
    due_round_ = lowest;
    if (next_shares_.size() == num_consumers_) {
      OpenRound(lowest, std::exchange(next_shares_, {}));
    } else if (allow_skip) {
      skip_timer_ =
          context().loop->StartTimer(kRoundPatience, [this, lowest] { OpenRound(lowest, {}); });
    }
  }

  // No shares means that everyone skips.
  void OpenRound(int64_t round, std::vector<EncodedElement> shares) {
    // Every consumer has asked for this round, and so has had the last.
    if (!label_.empty()) context().reporter->Confirm(label_);
    label_.clear();
    if (!shares.empty()) label_.swap(next_label_);
    current_round_ = round;
    shares_ = std::move(shares);
    due_round_.reset();
    skip_timer_ = {};
    for (int64_t consumer = 0; std::cmp_less(consumer, num_consumers_); ++consumer) {
      if (waiting_.at(consumer).round > round) continue;
      if (auto reply = TakeWaiter(consumer)) SendShare(consumer, *std::move(reply));
    }
    if (waiting_.empty()) StopWatching();
    // Otherwise the next round's first request pulls it.
    const MemoryBudget& budget = *context().budget;
    if (!shares_.empty() &&
        budget.used() + num_consumers_ * shares_[0].memory_bytes() <= budget.limit() / 2) {
      PullNextRound();
    }
  }

  void SendShare(int64_t consumer, ElementReply reply) const {
    if (shares_.empty()) {
      std::move(reply).Skip();
    } else {
      std::move(reply).Send(shares_[consumer]);
    }
  }

  std::optional<ElementReply> TakeWaiter(int64_t consumer) {
    const auto taken = waiting_.extract(consumer);
    if (taken.empty()) return std::nullopt;
    if (--waiting_in_round_[taken.mapped().round] == 0)
      waiting_in_round_.erase(taken.mapped().round);
    return std::move(taken.mapped().reply);
  }

  // One at a time, so that a pipeline that fails is not asked again.
  void PullNextRound() {
    if (next_shares_.size() < num_consumers_ && !std::exchange(pulling_, true)) Pull();
  }

  void OnPulled(ElementSource::Item item) override {
    pulling_ = false;
    Append(next_label_, item.label);
    if (const absl::Status status =
            item.element.ok() ? Keep(*std::move(item.element)) : item.element.status();
        !status.ok()) {
      // A build may be tried again. Going on past a missing element would put batches out of step.
      if (item.pipeline_ran) failure_ = status;
      FailWaiters(status);
      return;
    }
    if (next_shares_.size() == num_consumers_ && due_round_.has_value()) {
      OpenRound(*due_round_, std::exchange(next_shares_, {}));
    } else {
      PullNextRound();
    }
  }

  absl::Status Keep(EncodedElement share) {
    next_round_bytes_ = (next_shares_.empty() ? 0 : next_round_bytes_) + share.memory_bytes();
    next_shares_.push_back(std::move(share));
    const size_t limit = std::max(context().budget->limit(), kAlwaysAllowedRoundBytes);
    if (next_shares_.size() == 1 || next_round_bytes_ <= limit) return absl::OkStatus();
    return absl::ResourceExhaustedError(
        absl::StrCat("One round for ", num_consumers_, " consumers takes more than ", limit,
                     " bytes. Raise the worker's memory_limit, or use smaller batches."));
  }

  void OnCancel(const absl::Status& reason) override {
    FailWaiters(reason);
    shares_.clear();
  }

  void FailWaiters(const absl::Status& error) {
    due_round_.reset();
    for (auto& [consumer, waiter] : std::exchange(waiting_, {}))
      std::move(waiter.reply).Fail(error);
    waiting_in_round_.clear();
    next_shares_.clear();
    skip_timer_ = {};
    StopWatching();
  }

  void WatchForLateness(absl::Time next_complaint) {
    lateness_timer_ = context().loop->StartTimer(kLookInterval, [this, next_complaint] {
      const std::string late = DescribeLateness();
      context().meter().SetLateConsumers(late);
      const absl::Time now = context().loop->Now();
      const bool complains = !late.empty() && now >= next_complaint;
      ABSL_LOG_IF(WARNING, complains)
          << "In task " << context().meter().task_id() << ", " << late
          << ". Check that each consumer_index has a trainer that is reading.";
      WatchForLateness(complains ? now + kReminderInterval : next_complaint);
    });
  }

  void StopWatching() {
    lateness_timer_ = {};
    context().meter().SetLateConsumers("");
  }

  // Empty unless somebody is waiting for a consumer.
  std::string DescribeLateness() const {
    const bool anyone_waits = std::ranges::any_of(
        waiting_, [](const auto& entry) { return !entry.second.reply.cancelled(); });
    if (!anyone_waits || due_round_.has_value()) return "";
    const auto [round, present] = *waiting_in_round_.begin();
    std::vector<int64_t> missing;
    for (int64_t i = 0; std::cmp_less(i, num_consumers_) && missing.size() < kMostNamedConsumers;
         ++i) {
      if (const auto found = waiting_.find(i);
          found == waiting_.end() || found->second.round != round) {
        missing.push_back(i);
      }
    }
    return absl::StrCat("round ", round, " waits for consumer ",
                        absl::StrJoin(missing, ", consumer "), " (", present, " of ",
                        num_consumers_, " have asked)");
  }

  const size_t num_consumers_;

  int64_t current_round_ = -1;
  std::vector<EncodedElement> shares_;
  Label label_;

  // By consumer. A cancelled call still counts: its consumer will ask for the same round again.
  std::map<int64_t, Waiter> waiting_;
  std::map<int64_t, size_t> waiting_in_round_;
  // The round that all consumers have asked for, and that waits only for its elements.
  std::optional<int64_t> due_round_;
  std::vector<EncodedElement> next_shares_;
  Label next_label_;
  size_t next_round_bytes_ = 0;
  bool pulling_ = false;
  absl::Status failure_;

  EventLoop::Timer skip_timer_;
  EventLoop::Timer lateness_timer_;
};

}  // namespace

std::shared_ptr<Feed> MakeRoundRobinFeed(TaskContext context, int64_t num_consumers) {
  return std::make_shared<RoundRobinFeed>(std::move(context), num_consumers);
}

}  // namespace feedline
