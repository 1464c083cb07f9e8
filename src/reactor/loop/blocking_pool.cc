#include "feedline/blocking_pool.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <latch>
#include <list>
#include <map>
#include <system_error>
#include <thread>
#include <utility>

#include "absl/log/absl_log.h"
#include "feedline/mutex.h"
#include "reactor/loop/thread_name.h"

namespace feedline {

// Shared with the threads, since an abandoned one outlives the pool.
struct BlockingPool::State {
  using Threads = std::list<std::thread>;

  struct Group {
    size_t threads = 0;
    std::list<Callback> waiting;
  };

  void Work(Threads::iterator self);
  // Returns null, and gives up the group's thread, if no job of the group is waiting.
  Callback NextInGroup(const std::string& name);

  Options options;
  Mutex mutex;
  std::condition_variable job_added;
  std::condition_variable thread_left;
  std::deque<Callback> jobs ABSL_GUARDED_BY(mutex);
  std::map<std::string, Group> groups ABSL_GUARDED_BY(mutex);
  Threads threads ABSL_GUARDED_BY(mutex);
  // Each thread that leaves joins the one that left before it, and Stop joins the last.
  std::thread last_to_leave ABSL_GUARDED_BY(mutex);
  size_t idle ABSL_GUARDED_BY(mutex) = 0;
  bool stopping ABSL_GUARDED_BY(mutex) = false;
  bool abandoned ABSL_GUARDED_BY(mutex) = false;
};

void BlockingPool::State::Work(Threads::iterator self) {
  NameThisThread(options.name);
  MutexLock lock(mutex);
  while (true) {
    ++idle;
    job_added.wait_for(
        lock, absl::ToChronoNanoseconds(options.idle_timeout),
        [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) { return stopping || !jobs.empty(); });
    --idle;
    if (jobs.empty()) break;
    Callback job = std::move(jobs.front());
    jobs.pop_front();
    lock.unlock();
    std::exchange(job, nullptr)();
    lock.lock();
  }
  std::thread previous = std::exchange(last_to_leave, std::move(*self));
  threads.erase(self);
  thread_left.notify_all();
  lock.unlock();
  if (previous.joinable()) previous.join();
}

Callback BlockingPool::State::NextInGroup(const std::string& name) {
  MutexLock lock(mutex);
  const auto found = groups.find(name);
  if (found == groups.end()) return nullptr;
  Group& group = found->second;
  if (group.waiting.empty()) {
    if (--group.threads == 0) groups.erase(found);
    return nullptr;
  }
  Callback job = std::move(group.waiting.front());
  group.waiting.pop_front();
  return job;
}

BlockingPool::BlockingPool(Options options) : state_(std::make_shared<State>()) {
  state_->options = std::move(options);
}

BlockingPool::~BlockingPool() { Stop(absl::InfiniteDuration()); }

void BlockingPool::Run(Callback job) {
  MutexLock lock(state_->mutex);
  if (state_->stopping) return;
  state_->jobs.push_back(std::move(job));
  if (state_->jobs.size() <= state_->idle) {
    // The job may destroy the pool as soon as the lock is free.
    const std::shared_ptr<State> state = state_;
    lock.unlock();
    state->job_added.notify_one();
    return;
  }
  if (state_->threads.size() >= state_->options.max_threads) return;
  const auto slot = state_->threads.emplace(state_->threads.end());
  try {
    *slot = std::thread([state = state_, slot] { state->Work(slot); });
  } catch (const std::system_error& error) {
    state_->threads.erase(slot);
    ABSL_LOG_EVERY_N_SEC(ERROR, 10) << "Cannot start a thread (" << error.what()
                                    << "), so work is waiting. Raise the limit on processes.";
  }
}

void BlockingPool::RunInGroup(const std::string& group, Callback job) {
  MutexLock lock(state_->mutex);
  if (state_->stopping) return;
  State::Group& members = state_->groups[group];
  if (members.threads >= state_->options.max_threads_per_group) {
    members.waiting.push_back(std::move(job));
    return;
  }
  ++members.threads;
  lock.unlock();
  Run([state = state_.get(), group, job = std::move(job)]() mutable {
    for (; job != nullptr; job = state->NextInGroup(group)) std::exchange(job, nullptr)();
  });
}

void BlockingPool::ParallelFor(size_t count, size_t helpers, absl::FunctionRef<void(size_t)> step) {
  struct Progress {
    explicit Progress(size_t count) : unfinished(static_cast<ptrdiff_t>(count)) {}
    std::atomic<size_t> next = 0;
    std::latch unfinished;
  };
  const auto progress = std::make_shared<Progress>(count);
  // A helper that starts late finds no index left, so it never touches `step`.
  const auto work = [progress, count, step] {
    for (size_t i = progress->next++; i < count; i = progress->next++) {
      step(i);
      progress->unfinished.count_down();
    }
  };
  for (size_t i = 0; i < helpers && i + 1 < count; ++i) Run(work);
  work();
  progress->unfinished.wait();
}

size_t BlockingPool::Stop(absl::Duration patience) {
  std::deque<Callback> dropped;
  std::map<std::string, State::Group> dropped_groups;
  MutexLock lock(state_->mutex);
  state_->stopping = true;
  state_->job_added.notify_all();
  // The cap keeps the deadline within the range of std::chrono.
  state_->thread_left.wait_for(lock,
                               absl::ToChronoNanoseconds(std::min(patience, absl::Hours(24 * 365))),
                               [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(state_->mutex) {
                                 return state_->threads.empty() || state_->abandoned;
                               });
  state_->abandoned = true;
  dropped.swap(state_->jobs);
  dropped_groups.swap(state_->groups);
  for (std::thread& thread : state_->threads) {
    if (thread.joinable()) thread.detach();
  }
  const size_t still_busy = state_->threads.size();
  std::thread last = std::move(state_->last_to_leave);
  lock.unlock();
  if (last.joinable()) last.join();
  return still_busy;
}

size_t BlockingPool::thread_count() const {
  MutexLock lock(state_->mutex);
  return state_->threads.size();
}

}  // namespace feedline
