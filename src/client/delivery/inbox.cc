#include "client/delivery/inbox.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "reactor/macros.h"

namespace feedline {

absl::StatusOr<Reader::Step> Inbox::Take(Tensors& element, absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  std::optional<std::chrono::steady_clock::time_point> deadline;
  // What woke this thread may have been given back since, so it starves anew each time.
  while (!ready()) {
    Starve(lock);
    if (ready()) break;
    const auto now = std::chrono::steady_clock::now();
    // The standard library's deadlines overflow after some centuries.
    if (!deadline.has_value())
      deadline = now + absl::ToChronoNanoseconds(std::min(timeout, absl::Hours(24 * 365 * 50)));
    if (now >= *deadline) return Reader::Step::kNotYet;
    if (starved_since_ != absl::InfiniteFuture()) changed_.wait_until(lock, *deadline);
  }
  if (turns_.empty()) {
    failed_ = !outcome_.ok();
    FL_RETURN_IF_ERROR(outcome_);
    return Reader::Step::kEnd;
  }
  FL_RETURN_IF_ERROR(Pop(std::move(lock), element));
  return Reader::Step::kElement;
}

absl::Status Inbox::Pop(std::unique_lock<std::mutex> lock, Tensors& element) {
  LinkQueue& queue = *turns_.front();
  ReceivedElement received = std::move(queue.batches_.front()[queue.next_]);
  std::vector<ReceivedElement> spent;
  if (++queue.next_ == queue.batches_.front().size()) {
    spent.swap(queue.batches_.front());
    queue.batches_.pop_front();
    queue.next_ = 0;
  }
  ++queue.taken_;
  ++pace_elements_;

  queue.bytes_until_urgent_ -= std::min(received.credit_bytes, queue.bytes_until_urgent_);
  const bool urgent = queue.bytes_until_urgent_ == 0 || queue.batches_.empty();
  const LinkQueue::Told due = urgent ? LinkQueue::Told::kUrgently : LinkQueue::Told::kOfSome;
  const std::shared_ptr<LinkQueue> to_tell = due > queue.told_ ? turns_.front() : nullptr;
  queue.told_ = std::max(queue.told_, due);

  if (queue.batches_.empty()) {
    turns_.pop_front();
  } else if (turns_.size() > 1) {
    turns_.push_back(std::move(turns_.front()));
    turns_.pop_front();
  }
  lock.unlock();
  if (to_tell != nullptr) to_tell->on_taken_(urgent);
  return std::move(received).Open(element);
}

void Inbox::WhenReady(Callback ready_callback) {
  std::unique_lock lock(mutex_);
  on_ready_.swap(ready_callback);
  if (ready()) {
    Wake(std::move(lock));
  } else {
    Starve(lock);
  }
}

void Inbox::Starve(std::unique_lock<std::mutex>& lock) {
  if (starved_since_ == absl::InfiniteFuture()) {
    starved_since_ = clock_.Now();
    ++starvations_;
  }
  if (Callback starved = std::exchange(on_starved_, nullptr)) {
    lock.unlock();
    std::move(starved)();
    lock.lock();
  }
}

void Inbox::Wake(std::unique_lock<std::mutex> lock) {
  if (starved_since_ != absl::InfiniteFuture())
    pace_start_ += clock_.Now() - std::exchange(starved_since_, absl::InfiniteFuture());
  Callback on_ready = std::exchange(on_ready_, nullptr);
  lock.unlock();
  changed_.notify_all();
  if (on_ready != nullptr) std::move(on_ready)();
}

void Inbox::Push(const std::shared_ptr<LinkQueue>& queue, std::vector<ReceivedElement> elements) {
  std::unique_lock lock(mutex_);
  if (finished_ || elements.empty()) return;
  if (queue->batches_.empty()) turns_.push_back(queue);
  queue->batches_.push_back(std::move(elements));
  Wake(std::move(lock));
}

void Inbox::Push(const std::shared_ptr<LinkQueue>& queue, ReceivedElement received) {
  std::vector<ReceivedElement> elements;
  elements.push_back(std::move(received));
  Push(queue, std::move(elements));
}

int64_t Inbox::Report(LinkQueue& queue, size_t urgent_bytes) {
  std::scoped_lock lock(mutex_);
  queue.bytes_until_urgent_ = urgent_bytes;
  queue.told_ = LinkQueue::Told::kNothing;
  return queue.taken_;
}

void Inbox::Clear(const std::shared_ptr<LinkQueue>& queue) {
  std::deque<std::vector<ReceivedElement>> dropped;
  std::scoped_lock lock(mutex_);
  if (!queue->batches_.empty()) std::erase(turns_, queue);
  dropped.swap(queue->batches_);
  queue->next_ = 0;
}

void Inbox::Finish(const absl::Status& outcome) {
  std::unique_lock lock(mutex_);
  if (!std::exchange(finished_, true)) outcome_ = outcome;
  Wake(std::move(lock));
}

void Inbox::Abort(const absl::Status& outcome) {
  std::unique_lock lock(mutex_);
  if (!finished_ || !turns_.empty()) outcome_ = outcome;
  finished_ = true;
  for (const std::shared_ptr<LinkQueue>& queue : std::exchange(turns_, {})) queue->batches_.clear();
  Wake(std::move(lock));
}

void Inbox::WhenStarved(Callback starved) {
  std::unique_lock lock(mutex_);
  on_starved_.swap(starved);
  if (starved_since_ != absl::InfiniteFuture()) Starve(lock);
}

uint64_t Inbox::starvations() const {
  std::scoped_lock lock(mutex_);
  return starvations_;
}

bool Inbox::starved() const {
  std::scoped_lock lock(mutex_);
  return starved_since_ != absl::InfiniteFuture();
}

absl::Duration Inbox::TakePace() {
  std::scoped_lock lock(mutex_);
  const absl::Time until = std::min(clock_.Now(), starved_since_);
  const absl::Duration busy = until - std::exchange(pace_start_, until);
  const int64_t elements = std::exchange(pace_elements_, 0);
  return elements == 0 ? absl::ZeroDuration() : busy / elements;
}

}  // namespace feedline
