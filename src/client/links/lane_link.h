#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "client/links/worker_stream.h"
#include "units/lanes/sequence.h"

namespace feedline {

// A rank's link to one lane of one leg, on whichever task runs that lane. It passes the lane's
// marks to the sequence, and fetches the rank's own elements. Used only on the client's loop.
class LaneLink final : WorkerStream::Listener {
 public:
  // The epoch fails once this many workers in a row have died at the same element.
  static constexpr int kMostStrikes = 3;

  // None of these may destroy the link.
  class Owner {
   public:
    virtual void OnElement(int64_t step, ReceivedElement element) = 0;
    // The link has heard all of a frame.
    virtual void OnProgress() = 0;
    virtual void OnFailure(const absl::Status& error) = 0;

   protected:
    ~Owner() = default;
  };

  LaneLink(const ReaderContext& context, Sequence& sequence, int64_t lane, Owner& owner);

  // The task that runs the lane, or 0 while there is none.
  int64_t task_id() const { return task_.has_value() ? task_->task_id : 0; }
  std::string address() const { return task_.has_value() ? task_->address : ""; }
  // Moves the lane to `task`. `died` says that the dispatcher no longer lists the previous task.
  void MoveTo(std::optional<TaskRoute> task, bool died);

  // These two take effect at the next Flush.
  void Want(const Sequence::Share& share);
  void Withdraw(int64_t first_step);
  // Tells the worker what has changed. `waiting` says that the trainer waits for this lane.
  void Flush(bool waiting);

  // Tells the worker that the rank needs nothing more. `left` becomes true once the worker has
  // answered.
  void Leave();
  bool left() const { return leaving_ && stream_ == nullptr; }

  bool has_wants() const { return !wants_.empty(); }
  // Whether it waits for anything from its worker.
  bool is_needed() const { return has_wants() || needs_marks(); }
  // Whether the worker has made as many elements as it may, and is waiting for the ranks.
  bool limited() const { return limited_; }
  // Whether the worker has said lately that it is limited. It repeats that for as long as the rank
  // waits, unless it has frozen.
  bool still_limited() const {
    return limited_ && context_.loop().Now() - heard_at_ < absl::Seconds(2);
  }
  bool reached() const { return reached_ || (task_.has_value() && task_->connected()); }
  // A count that rises with each mark and element that arrives.
  int64_t progress() const { return progress_; }
  // How long the lane's first mark took.
  absl::Duration start_time() const { return start_time_; }

 private:
  bool needs_marks() const;
  int64_t passed() const;
  void Connect();

  void OnOpened(const wire::StreamResponse::Opened& opened) override;
  void OnFrame(const wire::StreamResponse& frame, std::vector<ReceivedElement> elements) override;
  void OnEnded(const absl::Status& status) override;
  void OnTick() override { Send(); }
  absl::Status Hear(const wire::LaneFrame& frame, std::vector<ReceivedElement> elements);
  void Send();

  const ReaderContext& context_;
  Sequence& sequence_;
  const int64_t leg_;
  const int64_t lane_;
  Owner& owner_;
  const absl::Time began_ = context_.loop().Now();
  std::optional<TaskRoute> task_;
  std::unique_ptr<WorkerStream> stream_;
  Backoff backoff_;
  bool pausing_ = false;
  EventLoop::Timer pause_;
  bool leaving_ = false;

  int64_t marks_ = 0;
  bool has_last_mark_ = false;
  // By the element's number.
  absl::btree_map<int64_t, Sequence::Share> wants_;
  std::vector<int64_t> unsent_wants_;
  bool waiting_ = false;
  // What the worker was last told.
  int64_t told_passed_ = 0;
  bool told_waiting_ = false;

  bool reached_ = false;
  bool limited_ = false;
  absl::Time heard_at_;
  // Whether the worker was running this lane when it was last heard from.
  bool at_work_ = false;
  int strikes_ = 0;
  int64_t progress_ = 0;
  absl::Duration start_time_;
};

}  // namespace feedline
