#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "reactor/macros.h"
#include "services/common/limits.h"
#include "services/worker/feeds/loop_feed.h"

namespace feedline {
namespace {

// The fastest trainer pulls new elements and pushes old ones out, so slow ones hold nobody back:
// they miss what has gone. Every reply shares the one encoded copy.
class CacheFeed final : public LoopFeed {
 public:
  CacheFeed(TaskContext context, std::shared_ptr<CacheAllowance> allowance, size_t max_wire_bytes)
      : LoopFeed(std::move(context), /*in_rounds=*/false,
                 absl::InvalidArgumentError(
                     "Cross-trainer caching requires the input dataset to be "
                     "infinite, but it ended. Add .repeat() before distributing it.")),
        allowance_(std::move(allowance)),
        max_wire_bytes_(max_wire_bytes) {}

 private:
  struct Waiter {
    std::string trainer;
    ElementReply reply;
  };

  void OnRead(const wire::GetElementRequest& request, ElementReply reply) override {
    if (const absl::Status status = Admit(request.trainer_id()); !status.ok()) {
      std::move(reply).Fail(status);
      return;
    }
    if (!std::exchange(joined_, true)) {
      // OnCancel leaves before this feed can go.
      allowance_->Join(
          this, [this] { context().loop->Post([this, alive = shared_from_this()] { Evict(); }); });
    }
    Serve({request.trainer_id(), std::move(reply)});
  }

  absl::Status Admit(const std::string& trainer) {
    if (trainer.empty()) {
      return absl::InvalidArgumentError(
          "tf.data service cross-trainer cache requires a non-empty trainer ID. Give each trainer "
          "its own in CrossTrainerCache(trainer_id=...).");
    }
    FL_RETURN_IF_ERROR(limits::CheckName("The trainer id", trainer.size()));
    if (waiting_.size() >= limits::kParkedCalls)
      return limits::Busy(limits::kParkedCalls, "reads waiting for one task");
    if (std::ssize(cursors_) >= limits::kConsumers && !cursors_.contains(trainer)) {
      return limits::Busy(limits::kConsumers, "trainers of one cache");
    }
    return absl::OkStatus();
  }

  void Serve(Waiter waiter) {
    if (waiter.reply.cancelled()) return;
    size_t& cursor = cursors_[waiter.trainer];
    cursor = std::max(cursor, first_);
    if (cursor < first_ + window_.size()) {
      std::move(waiter.reply).Send(window_[cursor++ - first_]);
      return;
    }
    waiting_.push_back(std::move(waiter));
    if (!std::exchange(pulling_, true)) Pull();
  }

  void OnPulled(ElementSource::Item item) override {
    absl::StatusOr<EncodedElement>& element = item.element;
    pulling_ = false;
    if (element.ok() && element->wire_bytes() > max_wire_bytes_) {
      element = absl::InvalidArgumentError(
          absl::StrCat("tf.data service element size is larger than cache size in bytes: ",
                       element->wire_bytes(), " against ", max_wire_bytes_,
                       ". Raise the worker's cross_trainer_cache_size_bytes."));
    }
    if (element.ok()) {
      wire_bytes_ += element->wire_bytes();
      window_.push_back(*std::move(element));
      Evict();
    } else {
      // Only the request that pulled it gets an error. The others pull again.
      std::move(waiting_.front().reply).Fail(element.status());
      waiting_.pop_front();
    }
    for (Waiter& waiter : std::exchange(waiting_, {})) Serve(std::move(waiter));
  }

  // The newest element always stays, since somebody may be about to read it.
  void Evict() {
    const size_t share = allowance_->share();
    while (window_.size() > 1 &&
           (wire_bytes_ > max_wire_bytes_ ||
            wire_bytes_ + window_.size() * EncodedElement::kOverheadBytes > share)) {
      wire_bytes_ -= window_.front().wire_bytes();
      window_.pop_front();
      ++first_;
    }
    // A trainer that has been outrun is the same as a new one. Sweeping this rarely costs O(1)
    // each.
    if (first_ < next_sweep_) return;
    absl::erase_if(cursors_, [this](const auto& entry) { return entry.second <= first_; });
    next_sweep_ = first_ + cursors_.capacity() + 1;
  }

  void OnCancel(const absl::Status& reason) override {
    allowance_->Leave(this);
    for (Waiter& waiter : std::exchange(waiting_, {})) std::move(waiter.reply).Fail(reason);
    window_.clear();
  }

  const std::shared_ptr<CacheAllowance> allowance_;
  const size_t max_wire_bytes_;
  bool joined_ = false;

  std::deque<EncodedElement> window_;
  // The position in the stream of window_'s first element.
  size_t first_ = 0;
  size_t wire_bytes_ = 0;

  // The position of each trainer's next element.
  absl::flat_hash_map<std::string, size_t> cursors_;
  size_t next_sweep_ = 0;

  // Not empty while pulling.
  std::deque<Waiter> waiting_;
  bool pulling_ = false;
};

}  // namespace

std::shared_ptr<Feed> MakeCacheFeed(TaskContext context, std::shared_ptr<CacheAllowance> allowance,
                                    size_t max_wire_bytes) {
  return std::make_shared<CacheFeed>(std::move(context), std::move(allowance), max_wire_bytes);
}

}  // namespace feedline
