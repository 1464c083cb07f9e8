#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>

#include "feedline/event_loop.h"
#include "services/worker/lanes/lane_run.h"
#include "services/worker/streams/reader_stream.h"

namespace feedline {

// One rank's stream from one lane. It gets every mark, and the elements that it asks for. Used only
// on its task's loop. Create it with std::make_shared.
class LaneSubscriber : public std::enable_shared_from_this<LaneSubscriber> {
 public:
  // The rank has `marks` marks. `on_room` runs on the loop when Send could send more.
  LaneSubscriber(std::shared_ptr<EventLoop> loop, std::shared_ptr<ReaderStream> stream,
                 int64_t marks, std::function<void()> on_room)
      : loop_(std::move(loop)),
        stream_(std::move(stream)),
        on_room_(std::move(on_room)),
        next_mark_(marks) {}

  ReaderStream& stream() const { return *stream_; }
  int64_t next_mark() const { return next_mark_; }
  bool has_wants() const { return !wants_.empty(); }
  // The first element or mark that has yet to be sent.
  int64_t first_need() const;
  // Since when its trainer has waited for this lane, or the infinite future.
  absl::Time waiting_since() const { return waiting_since_; }

  absl::Status Hear(const wire::LaneRequest& request);

  // Sends as much as the connection has room for. `run` must hold every element from first_need on,
  // or not have made it yet. `limited` says that the lane is waiting for the ranks, and not the
  // ranks for the lane.
  void Send(const LaneRun& run, bool with_marks, bool limited);

 private:
  bool has_element(const LaneRun& run) const { return !wants_.empty() && wants_[0] < run.end(); }
  void SendFrame(const LaneRun& run, bool with_marks, bool limited);

  const std::shared_ptr<EventLoop> loop_;
  const std::shared_ptr<ReaderStream> stream_;
  const std::function<void()> on_room_;
  int64_t next_mark_;
  // They rise.
  std::deque<int64_t> wants_;
  int64_t sent_ = 0;
  absl::Time sent_at_;
  size_t frames_in_flight_ = 0;
  bool said_limited_ = false;
  absl::Time waiting_since_ = absl::InfiniteFuture();
};

}  // namespace feedline
