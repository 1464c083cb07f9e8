#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "feedline/callback.h"
#include "feedline/mutex.h"

namespace feedline {

// Hands items from producers to readers, in order, with no thread waiting on either side.
//
// Thread-safe, so that a read that finds an item is answered on the thread it arrived on. Whoever
// takes a reader out of the queue runs it, once and outside the lock; it may call the queue again.
template <typename T>
class BoundedQueue {
 public:
  // A callback that gets an item, or the reason that there will be none.
  using Reader = absl::AnyInvocable<void(absl::StatusOr<T>) &&>;
  // Names a parked reader.
  using WaiterId = uint64_t;

  struct Level {
    size_t items = 0;
    size_t bytes = 0;
    size_t parked_readers = 0;
    // Set from reaching the limit until draining to half of it.
    bool full = false;
    bool closed = false;
    // Whether some reader has been told that the queue has ended.
    bool end_was_read = false;
    size_t max_bytes = 0;
  };

  // `on_room` runs, on the reader's thread, when a full queue has drained to half of `max_bytes`.
  explicit BoundedQueue(size_t max_bytes, std::function<void()> on_room = nullptr)
      : on_room_(std::move(on_room)), max_bytes_(max_bytes) {}
  BoundedQueue(const BoundedQueue&) = delete;
  BoundedQueue& operator=(const BoundedQueue&) = delete;
  ~BoundedQueue() { Abort(absl::CancelledError("The queue was destroyed.")); }

  // Always accepts, so that an item above the limit cannot stall the queue; a closed queue drops
  // it. Returns false when full or closed: produce no more until `on_room`, or end the queue.
  // An item counts as at least one byte, so that empty ones fill the queue too.
  bool Push(T item, size_t bytes) {
    bytes = std::max<size_t>(bytes, 1);
    MutexLock lock(mutex_);
    if (!end_.ok()) return false;
    // A reader that was just cancelled is about to be withdrawn by the thread that cancelled it.
    const auto live = std::ranges::find_if(
        parked_, [](const auto& entry) { return !entry.second->cancel.stop_requested(); });
    if (live == parked_.end()) {
      items_.push_back({std::move(item), bytes});
      bytes_ += bytes;
      full_ = full_ || bytes_ >= max_bytes_;
      const bool has_room = !full_;
      Callback due = TakeDueWatcher();
      lock.unlock();
      if (due != nullptr) std::move(due)();
      return has_room;
    }
    const auto served = parked_.extract(live);
    lock.unlock();
    std::move(served.mapped()->reader)(std::move(item));
    return true;
  }

  // Runs `reader` now if it can, or else parks it and returns its id. A reader whose `cancel`
  // is signalled first gets CANCELLED and consumes nothing.
  std::optional<WaiterId> Pop(const std::stop_token& cancel, Reader reader) {
    std::unique_ptr<Parked> parked;
    MutexLock lock(mutex_);
    if (MustPark(cancel)) {
      const WaiterId waiter = next_waiter_++;
      // Subscribing runs the callback at once if it is already due, and that takes the lock.
      lock.unlock();
      parked =
          std::make_unique<Parked>(cancel, [this, waiter] { Withdraw(waiter, ReadCancelled()); });
      lock.lock();
      if (MustPark(cancel)) {
        parked->reader = std::move(reader);
        parked_.emplace(waiter, std::move(parked));
        return waiter;
      }
    }
    const bool was_full = full_;
    absl::StatusOr<T> result = TakeNext(cancel);
    const bool made_room = was_full && !full_;
    lock.unlock();
    std::move(reader)(std::move(result));
    if (made_room && on_room_ != nullptr) on_room_();
    return std::nullopt;
  }

  // Removes and returns the items that are ready, until they add up to `max_bytes` or there are
  // `max_items` of them. It never waits.
  std::vector<T> PopReady(size_t max_bytes, size_t max_items) {
    std::vector<T> taken;
    MutexLock lock(mutex_);
    const bool was_full = full_;
    const size_t bytes_before = bytes_;
    while (!items_.empty() && bytes_before - bytes_ < max_bytes && taken.size() < max_items)
      taken.push_back(TakeFront());
    const bool made_room = was_full && !full_;
    lock.unlock();
    if (made_room && on_room_ != nullptr) on_room_();
    return taken;
  }

  // For a reader that takes many items at once, and must not be woken for each. Runs `watcher`
  // once, outside the lock, when the queue is closed or, if `bytes` is given, holds that much or is
  // full. It takes the place of an earlier watcher.
  void Watch(std::optional<size_t> bytes, Callback watcher) {
    MutexLock lock(mutex_);
    watched_bytes_ = bytes;
    watcher_.swap(watcher);
    Callback due = TakeDueWatcher();
    lock.unlock();
    if (due != nullptr) std::move(due)();
  }

  // Returns the status that readers get after the last item. It is OK while the queue is open.
  absl::Status end() const {
    MutexLock lock(mutex_);
    return end_;
  }

  // Gives a reader the error `reason` in place of an item, if it is still parked.
  void Withdraw(WaiterId waiter, absl::Status reason) {
    MutexLock lock(mutex_);
    const auto found = parked_.extract(waiter);
    lock.unlock();
    if (found) std::move(found.mapped()->reader)(std::move(reason));
  }

  // Gives every parked reader the error `reason` in place of an item.
  void WithdrawAll(const absl::Status& reason) {
    MutexLock lock(mutex_);
    const auto parked = std::exchange(parked_, {});
    lock.unlock();
    for (const auto& [waiter, waiting] : parked) std::move(waiting->reader)(reason);
  }

  // Ends the queue. Readers get the items that remain, and then `end`. If `end` is OK, they get
  // OUT_OF_RANGE.
  void Close(const absl::Status& end = absl::OkStatus()) {
    End(end.ok() ? absl::OutOfRangeError("The queue has ended.") : end, /*drop_items=*/false);
  }

  // Ends the queue and drops its items. Every reader gets `end`, or CANCELLED if `end` is OK.
  void Abort(const absl::Status& end) {
    End(end.ok() ? absl::CancelledError("The queue was aborted.") : end, /*drop_items=*/true);
  }

  // Changes the queue's limit. It takes effect at the next Push or Pop.
  void SetMaxBytes(size_t max_bytes) {
    MutexLock lock(mutex_);
    max_bytes_ = max_bytes;
  }

  Level level() const {
    MutexLock lock(mutex_);
    return {items_.size(), bytes_, parked_.size(), full_, !end_.ok(), end_was_read_, max_bytes_};
  }

 private:
  struct Entry {
    T item;
    size_t bytes;
  };

  // Destroy it outside the lock: that waits for an `on_cancel` that another thread is running.
  struct Parked {
    Parked(std::stop_token token, Callback withdraw)
        : cancel(std::move(token)), on_cancel(cancel, std::move(withdraw)) {}
    std::stop_token cancel;
    Reader reader;
    std::stop_callback<Callback> on_cancel;
  };

  static absl::Status ReadCancelled() { return absl::CancelledError("The read was cancelled."); }

  bool MustPark(const std::stop_token& cancel) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return items_.empty() && end_.ok() && !cancel.stop_requested();
  }

  absl::StatusOr<T> TakeNext(const std::stop_token& cancel) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (cancel.stop_requested()) return ReadCancelled();
    if (items_.empty()) {
      end_was_read_ = true;
      return end_;
    }
    return TakeFront();
  }

  T TakeFront() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    T next = std::move(items_.front().item);
    bytes_ -= items_.front().bytes;
    items_.pop_front();
    full_ = full_ && bytes_ > max_bytes_ / 2;
    return next;
  }

  // Returns null if no watcher is due. The caller runs the watcher outside the lock.
  Callback TakeDueWatcher() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const bool has_enough = watched_bytes_.has_value() && (full_ || bytes_ >= *watched_bytes_);
    return has_enough || !end_.ok() ? std::exchange(watcher_, nullptr) : nullptr;
  }

  void End(const absl::Status& end, bool drop_items) {
    std::deque<Entry> dropped;
    MutexLock lock(mutex_);
    if (drop_items || end_.ok()) end_ = end;
    if (drop_items) {
      dropped.swap(items_);
      bytes_ = 0;
      full_ = false;
    }
    const auto parked = std::exchange(parked_, {});
    end_was_read_ = end_was_read_ || !parked.empty();
    Callback due = TakeDueWatcher();
    lock.unlock();
    if (due != nullptr) std::move(due)();
    for (const auto& [waiter, waiting] : parked) std::move(waiting->reader)(end);
  }

  const std::function<void()> on_room_;

  mutable Mutex mutex_;
  std::deque<Entry> items_ ABSL_GUARDED_BY(mutex_);
  std::map<WaiterId, std::unique_ptr<Parked>> parked_ ABSL_GUARDED_BY(mutex_);
  size_t max_bytes_ ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool full_ ABSL_GUARDED_BY(mutex_) = false;
  bool end_was_read_ ABSL_GUARDED_BY(mutex_) = false;
  WaiterId next_waiter_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status end_ ABSL_GUARDED_BY(mutex_);
  std::optional<size_t> watched_bytes_ ABSL_GUARDED_BY(mutex_);
  Callback watcher_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace feedline
