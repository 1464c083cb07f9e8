#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "feedline/wire/stream.pb.h"
#include "services/worker/production/element_source.h"
#include "services/worker/production/task_meter.h"
#include "services/worker/production/unit_reporter.h"
#include "services/worker/streams/reader_stream.h"
#include "transfer/encoding/encoded_element.h"

namespace feedline {

// The elements that one reader has been dealt from one task, and has not acknowledged. It outlives
// the reader's connections, so that a new connection goes on where the last one broke off.
//
// Used only on `loop`. Create it with std::make_shared.
class Subscription : public std::enable_shared_from_this<Subscription> {
 public:
  using Item = ElementSource::Item;

  // Numbers the elements from `first`. `max_window_bytes` caps the reader's credit. If there is a
  // `reporter`, the reader gets the elements' labels, and its acknowledgements are reported.
  Subscription(std::shared_ptr<EventLoop> loop, std::shared_ptr<TaskMeter> meter, int64_t first,
               size_t max_window_bytes, std::shared_ptr<UnitReporter> reporter = nullptr)
      : loop_(std::move(loop)),
        meter_(std::move(meter)),
        reporter_(std::move(reporter)),
        max_window_bytes_(max_window_bytes),
        acknowledged_(first),
        sent_(first),
        furthest_sent_(first) {}

  // Replaces any earlier connection with `stream`, and goes on sending from element number
  // `received`.
  absl::Status Attach(std::shared_ptr<ReaderStream> stream, int64_t received);
  void Detach(const absl::Status& status);
  // Null while there is no connection.
  ReaderStream* stream() const { return stream_.get(); }

  // Takes a request's credit and acknowledgement. Returns how many elements that released.
  absl::StatusOr<size_t> Apply(const wire::StreamRequest& request);

  // Honours no more of the credit than this, until the next Apply.
  void Narrow(size_t bytes) { window_bytes_ = std::min(window_bytes_, bytes); }

  // What may still be dealt. The last element may overshoot the bytes.
  size_t room_bytes() const { return window_bytes_ - std::min(held_bytes_, window_bytes_); }
  size_t room_elements() const { return window_elements_ - std::min(held(), window_elements_); }
  bool has_room() const { return stream_ != nullptr && room_bytes() > 0 && room_elements() > 0; }
  size_t held() const { return held_.size(); }
  int64_t acknowledged() const { return acknowledged_; }

  // These three take effect at the next Flush.
  void Deal(Item item);
  void Recall() { recall_ = true; }
  void Skip() { skip_ = true; }

  // Sends what the connection has room for now, and the rest as it drains. `short_of_memory` asks
  // the reader to acknowledge promptly.
  void Flush(bool short_of_memory = false);

  // For a subscription that is ending.
  std::deque<Item> TakeHeld() { return std::exchange(held_, {}); }

 private:
  void SendFrame();
  void NoteStoredReports();

  const std::shared_ptr<EventLoop> loop_;
  const std::shared_ptr<TaskMeter> meter_;
  const std::shared_ptr<UnitReporter> reporter_;
  const size_t max_window_bytes_;
  std::shared_ptr<ReaderStream> stream_;
  size_t window_bytes_ = 0;
  size_t window_elements_ = 0;

  // The unacknowledged elements. The first has the number acknowledged_.
  std::deque<Item> held_;
  size_t held_bytes_ = 0;
  int64_t acknowledged_;
  // How many elements have been sent on this connection, and on any connection.
  int64_t sent_;
  int64_t furthest_sent_;
  // By the number of each report that is not yet stored: how many elements it will cover.
  std::map<int64_t, int64_t> reporting_;
  int64_t reported_ = 0;
  size_t unsent_bytes_ = 0;
  size_t frames_in_flight_ = 0;
  bool recall_ = false;
  bool skip_ = false;
  bool short_of_memory_ = false;
};

}  // namespace feedline
