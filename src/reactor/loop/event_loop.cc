#include "feedline/event_loop.h"

#include <uv.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "feedline/mutex.h"
#include "reactor/loop/loop_sharing.h"
#include "reactor/loop/thread_name.h"
#include "reactor/macros.h"

namespace feedline {
namespace {

void CheckUv(int result) {
  ABSL_CHECK_EQ(result, 0) << "Cannot run an event loop: " << uv_strerror(result);
}

}  // namespace

// The queue, the timers and the libuv handles, which a loop shares with its guests. It lives at
// least until libuv has closed the handles.
class EventLoop::Core {
 public:
  // With a null `lent`, it makes a libuv loop for StartThread.
  static std::shared_ptr<Core> Open(uv_loop_t* lent, Clock& clock) {
    auto core = std::make_shared<Core>(clock);
    core->loop_ = lent != nullptr ? lent : &core->own_loop_;
    if (lent == nullptr) CheckUv(uv_loop_init(core->loop_));
    CheckUv(uv_async_init(core->loop_, &core->wake_, OnEvent<uv_async_t>));
    CheckUv(uv_timer_init(core->loop_, &core->alarm_));
    core->wake_.data = core->alarm_.data = core.get();
    if (lent != nullptr) core->thread_id_ = std::this_thread::get_id();
    clock.Watch(core.get(), [watcher = core.get()] {
      Callback nothing = [] {};
      watcher->Post(nullptr, nothing);
    });
    return core->self_ = core;
  }

  explicit Core(Clock& clock) : clock_(clock) {}

  void StartThread(std::string name) {
    thread_ = std::thread([this, name = std::move(name)] {
      NameThisThread(name);
      thread_id_ = std::this_thread::get_id();
      uv_run(loop_, UV_RUN_DEFAULT);
      CheckUv(uv_loop_close(loop_));
      // A later thread may get the same id.
      thread_id_ = std::thread::id();
    });
  }

  uv_loop_t* loop() const { return loop_; }
  bool IsCurrent() const { return thread_id_ == std::this_thread::get_id(); }

  // Leaves `callback` with the caller if it is refused, to be destroyed outside the lock.
  void Post(const EventLoop* sender, Callback& callback) {
    MutexLock lock(mutex_);
    if (stopping_ || (sender != nullptr && sender->stopped_)) return;
    posted_.push_back(std::move(callback));
    if (posted_.size() == 1) Wake();
  }

  TimerKey AddTimer(const EventLoop& owner, absl::Duration delay, Callback& callback) {
    MutexLock lock(mutex_);
    const TimerKey key(clock_.Now() + std::max(delay, absl::ZeroDuration()), timers_created_++);
    if (stopping_ || owner.stopped_) return key;
    const auto added = timers_.emplace(key, Pending{&owner, std::move(callback)}).first;
    // A turn ends by setting the alarm, so the loop need not wake itself.
    if (added == timers_.begin() && (!IsCurrent() || turns_under_way_ == 0)) Wake();
    return key;
  }

  void CancelTimer(TimerKey key) {
    // Declared first, so that the callback's captures are destroyed outside the lock.
    Timers::node_type cancelled;
    MutexLock lock(mutex_);
    cancelled = timers_.extract(key);
  }

  void RunAndWait(const EventLoop* sender, Callback callback) {
    // A promise that is destroyed unset also releases its waiter.
    std::promise<void> ran;
    const std::future<void> done = ran.get_future();
    Callback task = [callback = std::move(callback), ran = std::move(ran)]() mutable {
      std::move(callback)();
      ran.set_value();
    };
    Post(sender, task);
    if (task != nullptr) return;
    if (IsCurrent()) Turn();
    done.wait();
  }

  void TurnDuring(absl::FunctionRef<void()> wait) {
    bool over = false;
    const std::jthread waiter([&] {
      NameThisThread("fl-wait");
      wait();
      MutexLock lock(mutex_);
      over = true;
      changed_.notify_all();
    });
    MutexLock lock(mutex_);
    while (!over) {  // NOLINT(bugprone-infinite-loop): the waiter ends it.
      const absl::Duration idle = std::min(TimeToNextWork(), absl::Hours(1));
      if (idle > absl::ZeroDuration()) {
        changed_.wait_for(lock, absl::ToChronoNanoseconds(idle));
      } else {
        lock.unlock();
        Turn();
        lock.lock();
      }
    }
  }

  absl::Duration TakeTurn() {
    Turn();
    MutexLock lock(mutex_);
    return TimeToNextWork();
  }

  void Dismiss(EventLoop& guest) {
    MutexLock lock(mutex_);
    if (std::exchange(guest.stopped_, true)) return;
    lock.unlock();
    RunAndWait(nullptr, [this, &guest] { DropTimers(&guest); });
    lock.lock();
    // That was refused if the last turn has begun, which may still run the guest's callbacks.
    if (!IsCurrent())
      changed_.wait(
          lock, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !stopping_ || stopped_; });
  }

  void Stop() {
    const bool is_lent = loop_ != &own_loop_;
    ABSL_CHECK(is_lent || !IsCurrent()) << "An EventLoop cannot be stopped from its own thread.";
    std::call_once(unwatched_, [this] { clock_.Unwatch(this); });
    MutexLock lock(mutex_);
    if (!std::exchange(stopping_, true)) Wake();
    if (!IsCurrent())
      changed_.wait(lock, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return stopped_; });
    lock.unlock();
    if (IsCurrent()) Turn();
    if (!is_lent) std::call_once(joined_, [this] { thread_.join(); });
  }

 private:
  struct Pending {
    const EventLoop* owner;
    Callback callback;
  };
  using Timers = std::map<TimerKey, Pending>;

  template <typename Handle>
  static void OnEvent(Handle* handle) {
    Core& core = *static_cast<Core*>(handle->data);
    ABSL_CHECK(core.IsCurrent()) << "Create the EventLoop on the thread that calls uv_run.";
    core.Turn();
  }

  // The lock keeps this from running after the handle has been closed.
  void Wake() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    uv_async_send(&wake_);
    changed_.notify_all();
  }

  // A callback that waits takes further turns inside this one, which carry on with `ready_`.
  void Turn() {
    MutexLock lock(mutex_);
    if (stopped_) return;
    if (ready_.empty()) ready_.swap(posted_);
    for (Callback& callback : posted_) ready_.push_back(std::move(callback));
    posted_.clear();
    const bool last_turn = stopping_;
    // Timers that this turn creates wait for the next, so they cannot starve the posts.
    const TimerKey limit(clock_.Now(), timers_created_);
    lock.unlock();

    ++turns_under_way_;
    while (Callback due = TakeTimerBefore(limit)) std::move(due)();
    while (next_ready_ < ready_.size()) std::exchange(ready_[next_ready_++], nullptr)();
    ready_.clear();
    next_ready_ = 0;
    --turns_under_way_;
    if (last_turn) {
      Close();
    } else {
      SetAlarm();
    }
  }

  // Takes one at a time, since a timer may cancel the next.
  Callback TakeTimerBefore(TimerKey limit) {
    MutexLock lock(mutex_);
    if (timers_.empty() || timers_.begin()->first >= limit) return nullptr;
    return std::move(timers_.extract(timers_.begin()).mapped().callback);
  }

  // Runs on the loop's thread.
  absl::Duration TimeToNextWork() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (stopped_) return absl::InfiniteDuration();
    if (stopping_ || !posted_.empty() || next_ready_ < ready_.size()) return absl::ZeroDuration();
    return timers_.empty() ? absl::InfiniteDuration() : TimeToNextTimer();
  }

  absl::Duration TimeToNextTimer() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::Duration left = timers_.begin()->first.first - clock_.Now();
    return absl::Ceil(std::max(left, absl::ZeroDuration()), absl::Milliseconds(1));
  }

  void SetAlarm() {
    MutexLock lock(mutex_);
    if (stopped_) return;
    if (timers_.empty()) {
      uv_timer_stop(&alarm_);
      return;
    }
    uv_update_time(loop_);
    uv_timer_start(&alarm_, OnEvent<uv_timer_t>, absl::ToInt64Milliseconds(TimeToNextTimer()),
                   /*repeat=*/0);
  }

  // All of them, if `owner` is null.
  void DropTimers(const EventLoop* owner) {
    Timers dropped;
    MutexLock lock(mutex_);
    for (auto next = timers_.begin(); next != timers_.end();) {
      const auto timer = next++;
      if (owner == nullptr || timer->second.owner == owner) dropped.insert(timers_.extract(timer));
    }
  }

  void Close() {
    DropTimers(nullptr);
    MutexLock lock(mutex_);
    if (std::exchange(stopped_, true)) return;
    changed_.notify_all();
    const uv_close_cb on_closed = [](uv_handle_t* handle) {
      Core& core = *static_cast<Core*>(handle->data);
      if (--core.open_handles_ == 0) std::exchange(core.self_, nullptr);
    };
    uv_close(reinterpret_cast<uv_handle_t*>(&wake_), on_closed);
    uv_close(reinterpret_cast<uv_handle_t*>(&alarm_), on_closed);
  }

  Clock& clock_;
  uv_loop_t own_loop_{};
  uv_loop_t* loop_ = nullptr;
  // libuv's only thread-safe entry.
  uv_async_t wake_{};
  // Set for the earliest of timers_, which follow clock_ and not libuv's own time.
  uv_timer_t alarm_{};
  std::atomic<std::thread::id> thread_id_;

  // These belong to the loop's thread.
  std::shared_ptr<Core> self_;
  int open_handles_ = 2;
  int turns_under_way_ = 0;
  std::vector<Callback> ready_;
  size_t next_ready_ = 0;

  Mutex mutex_;
  std::condition_variable changed_;
  std::vector<Callback> posted_ ABSL_GUARDED_BY(mutex_);
  Timers timers_ ABSL_GUARDED_BY(mutex_);
  uint64_t timers_created_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;

  std::once_flag unwatched_;
  std::once_flag joined_;
  std::thread thread_;
};

EventLoop::EventLoop(std::string name, Clock& clock)
    : clock_(clock), core_(Core::Open(nullptr, clock)) {
  core_->StartThread(std::move(name));
}

EventLoop::EventLoop(uv_loop_s* loop, Clock& clock)
    : clock_(clock), core_(Core::Open(loop, clock)) {
  ABSL_CHECK(loop != nullptr) << "An EventLoop needs a uv_loop_t, or a name for its own thread.";
}

EventLoop::EventLoop(Clock& clock, std::shared_ptr<Core> shared)
    : clock_(clock), core_(std::move(shared)), is_guest_(true) {}

EventLoop::~EventLoop() { Stop(); }

uv_loop_s* EventLoop::uv_loop() { return core_->loop(); }

bool EventLoop::IsCurrent() const { return core_->IsCurrent(); }

void EventLoop::Post(Callback callback) { core_->Post(this, callback); }

void EventLoop::PostAfter(absl::Duration delay, Callback callback) {
  core_->AddTimer(*this, delay, callback);
}

EventLoop::Timer EventLoop::StartTimer(absl::Duration delay, Callback callback) {
  return {this, core_->AddTimer(*this, delay, callback)};
}

void EventLoop::CancelTimer(TimerKey key) { core_->CancelTimer(key); }

void EventLoop::RunAndWait(Callback callback) { core_->RunAndWait(this, std::move(callback)); }

void EventLoop::Stop() {
  if (is_guest_) {
    core_->Dismiss(*this);
  } else {
    core_->Stop();
  }
}

std::unique_ptr<EventLoop> LoopSharing::NewGuest(EventLoop& host) {
  return std::unique_ptr<EventLoop>(new EventLoop(host.clock_, host.core_));
}

absl::Duration LoopSharing::TakeTurn(EventLoop& loop) { return loop.core_->TakeTurn(); }

void LoopSharing::KeepTurningDuring(EventLoop* loop, absl::FunctionRef<void()> wait) {
  if (loop != nullptr && loop->IsCurrent()) {
    loop->core_->TurnDuring(wait);
  } else {
    wait();
  }
}

}  // namespace feedline
