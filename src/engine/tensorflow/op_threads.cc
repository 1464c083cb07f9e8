#include "engine/tensorflow/op_threads.h"

#include <chrono>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "reactor/loop/thread_name.h"
#include "tensorflow/core/platform/cpu_info.h"
#include "tensorflow/core/platform/env.h"

namespace feedline {

// One thread for the whole process, for as long as there is a pipeline.
class OpThreads::Sweeper {
 public:
  static Sweeper& Get() {
    static absl::NoDestructor<Sweeper> sweeper;
    return *sweeper;
  }

  void Add(OpThreads& threads) {
    MutexLock lock(mutex_);
    all_.insert(&threads);
    if (!std::exchange(running_, true)) std::thread([this] { Run(); }).detach();
  }

  void Remove(OpThreads& threads) {
    MutexLock lock(mutex_);
    all_.erase(&threads);
  }

 private:
  static constexpr std::chrono::seconds kInterval{2};

  void Run() {
    NameThisThread("fl-sweeper");
    while (true) {
      std::this_thread::sleep_for(kInterval);
      // Declared first, so that their threads are joined outside the lock.
      std::vector<Pool> idle;
      MutexLock lock(mutex_);
      running_ = !all_.empty();
      if (!running_) return;
      for (OpThreads* threads : all_) {
        if (Pool pool = threads->TakeIfIdle()) idle.push_back(std::move(pool));
      }
    }
  }

  Mutex mutex_;
  std::set<OpThreads*> all_ ABSL_GUARDED_BY(mutex_);
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
};

OpThreads::OpThreads() { Sweeper::Get().Add(*this); }

OpThreads::~OpThreads() {
  Sweeper::Get().Remove(*this);
  Drain();
}

void OpThreads::Schedule(std::function<void()> op) {
  MutexLock lock(mutex_);
  if (pool_ == nullptr) {
    pool_ = std::make_unique<tensorflow::thread::ThreadPool>(tensorflow::Env::Default(), "ops",
                                                             tensorflow::port::MaxParallelism());
  }
  used_ = true;
  // One for the op, and one for this call, which can outlast it.
  unfinished_ += 2;
  tensorflow::thread::ThreadPool& pool = *pool_;
  lock.unlock();
  pool.Schedule([this, op = std::move(op)]() mutable {
    std::exchange(op, nullptr)();
    --unfinished_;
  });
  --unfinished_;
}

void OpThreads::Drain() {
  // A pool's destructor runs the ops that are left, and those may schedule more.
  while (Take() != nullptr) {
  }
}

OpThreads::Pool OpThreads::TakeIfIdle() {
  MutexLock lock(mutex_);
  const bool idle = !std::exchange(used_, false) && unfinished_ == 0;
  return idle ? std::move(pool_) : nullptr;
}

OpThreads::Pool OpThreads::Take() {
  MutexLock lock(mutex_);
  return std::move(pool_);
}

}  // namespace feedline
